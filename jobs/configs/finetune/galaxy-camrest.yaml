# GALAXY's published fine-tuning, for a GPU. Add --data.
task: camrest
preset: base
layout: turn
context: dialog
swap_values: 0
epochs: 60
batch: 32
lr: 1.0e-4
warmup: 0.1
dropout: 0.1
attention_dropout: true

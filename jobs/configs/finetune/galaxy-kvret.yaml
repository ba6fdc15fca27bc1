# GALAXY's published fine-tuning, for a GPU. Add --data. Evaluate with --decode.beams 5.
task: kvret
preset: base
layout: turn
context: dialog
swap_values: 0
epochs: 100
batch: 64
lr: 1.0e-4
warmup: 0.2
dropout: 0.35
attention_dropout: true

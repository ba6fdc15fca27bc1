# GALAXY's published fine-tuning, for a GPU. Add --data, --db, and --model or --backbone.
task: multiwoz
preset: base
layout: turn
context: dialog
swap_values: 0
epochs: 60
batch: 32
lr: 1.0e-4
warmup: 0.02
dropout: 0.1
valid_examples: 7374
attention_dropout: true

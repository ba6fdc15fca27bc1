# UBAR's published fine-tuning, for a GPU. Its 32 dialogs a step are about 216 turns. Add --data and --db.
task: multiwoz
backbone: distilbert/distilgpt2
swap_values: 0
epochs: 60
batch: 216
lr: 1.0e-4
warmup: 0.13
valid_examples: 7374
loss:
  act: 0

# JSA-TOD with a fifth of the labels, for a GPU: 50 epochs of those, then 40 of all. Add --data and --db.
task: multiwoz
recipe: jsa
backbone: distilbert/distilgpt2
labeled_ratio: 0.2
swap_values: 0
epochs: 50
batch: 216
lr: 1.0e-4
warmup: 0.2
valid_examples: 7374
jsa:
  supervised_share: 0.2
loss:
  act: 0

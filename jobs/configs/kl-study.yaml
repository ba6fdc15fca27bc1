# The runs of the study in docs/sweeps.md. Add --data and --grid.
preset: tiny
steps: 250
batch: 64
lr: 1.0e-3
optimizer: adamw
dropout: 0.1
second_view: context
labeled_share: 0.5
valid_every: 250
loss:
  generation: 0
  selection: 0
  tag: 0
  state: 0

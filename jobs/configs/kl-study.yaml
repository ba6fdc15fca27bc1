# The runs of the study in docs/sweeps.md. Add --data and --grid.
preset: tiny
steps: 800
labeled_share: 0.5
valid_every: 400
valid_examples: 4574
best_by: act_f1
loss:
  generation: 0
  selection: 0

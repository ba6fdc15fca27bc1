# Every unlabelled reply counts fully in the KL term.
gate: false
loss:
  tag: 0

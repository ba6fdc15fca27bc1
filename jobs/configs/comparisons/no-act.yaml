# The KL term has no labels to anchor it.
loss:
  act: 0
  tag: 0

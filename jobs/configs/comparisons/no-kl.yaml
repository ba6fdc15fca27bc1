# Plain multi-task training: unlabelled replies teach nothing about acts.
loss:
  kl: 0
  tag: 0

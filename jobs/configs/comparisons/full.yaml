# GALAXY with its four losses: what the other files in this folder are compared with.
loss:
  tag: 0

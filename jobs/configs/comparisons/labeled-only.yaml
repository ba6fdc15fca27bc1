# The unlabelled dialogs are left out.
labeled_share: 1
loss:
  tag: 0

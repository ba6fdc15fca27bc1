# In the second half of the run, the model's own predictions label the unlabelled replies.
pseudo_labels_after: 0.5
loss:
  kl: 0
  tag: 0

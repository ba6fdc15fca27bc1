# The objective and schedule of GALAXY's released scripts, which have no response selection.
preset: base
layout: turn
max_turn_tokens: 50
max_context_tokens: 256
epochs: 60
batch: 256
lr: 1.0e-5
warmup: 0.1
dropout: 0.3
attention_dropout: true
softmax: full
optimizer: adamw
second_view: context
loss:
  selection: 0
  act: 1
  kl: 5
  tag: 0
  state: 0

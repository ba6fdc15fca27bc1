# One epoch of BERT-base over 35M turns, of which a few percent are labelled. Add --data and --out.
preset: base
layout: dialog
epochs: 1
batch: 4096
lr: 2.0e-4
warmup: 0.05
dropout: 0.1
labeled_share: 0.1
valid_every: 500
valid_examples: 16384

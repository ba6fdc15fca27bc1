"""The training loop on DeepSpeed, its checkpoints, and its launch on Ray Train."""

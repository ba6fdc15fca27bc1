"""Semi-supervised pre-training of dialog models."""

"""Models that leave for Transformers, and GALAXY checkpoints that come in."""

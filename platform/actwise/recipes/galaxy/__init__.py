"""GALAXY, the default pre-training."""

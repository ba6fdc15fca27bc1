"""The `actwise` command."""

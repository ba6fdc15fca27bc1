"""The metrics file and its mirror in MLflow."""

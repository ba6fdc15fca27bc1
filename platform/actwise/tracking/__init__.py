"""The metrics file and its copy in MLflow."""

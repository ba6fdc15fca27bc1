"""The published ways to score a task-oriented system."""

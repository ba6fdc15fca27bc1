"""Fine-tuning for a task, with and without unlabelled dialogs."""

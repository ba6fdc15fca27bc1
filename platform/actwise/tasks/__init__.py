"""Task-oriented dialogs: their files, spans, databases and scorers."""

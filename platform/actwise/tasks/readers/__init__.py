"""One module for each task: its files become dialogs and a domain."""

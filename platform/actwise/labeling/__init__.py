"""Labels a user's files, and says which of their dialogs a person should label next."""

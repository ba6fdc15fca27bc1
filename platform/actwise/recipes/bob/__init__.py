"""BERT over BERT."""

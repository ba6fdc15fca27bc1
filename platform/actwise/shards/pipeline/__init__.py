"""The stages of an ingest."""

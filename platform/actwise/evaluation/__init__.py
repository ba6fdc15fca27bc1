"""Metrics, and the passes over held-out dialogs that measure them."""

"""PLATO."""

"""Sweeps on Ray Tune, and the answer that comes of them."""

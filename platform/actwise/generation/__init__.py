"""Decoding: its settings, the KV cache, sampling and beam search."""

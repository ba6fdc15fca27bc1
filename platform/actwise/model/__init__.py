"""The transformer stack, its attention, decoding and stored weights."""

"""Training methods: each names its sequences, heads and losses."""

"""The Arrow shard format, and the ingest that writes it."""

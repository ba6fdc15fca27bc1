"""The tagger, which names the acts of turns that it has read."""

"""The tagger, which names the acts of utterances that it has read. It needs no torch."""

"""DialoGPT."""

"""A trained model behind OpenAI's chat API, on Ray Serve."""

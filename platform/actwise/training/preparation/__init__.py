"""From a user's settings to a job for the engine."""

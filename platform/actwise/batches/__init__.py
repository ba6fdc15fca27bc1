"""Which examples a step trains on, and how they are packed into rows."""

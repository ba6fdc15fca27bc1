"""Knowledge-grounded generation."""

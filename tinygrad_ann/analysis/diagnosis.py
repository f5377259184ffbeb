"""Name the mistakes that a recorded graph shows."""

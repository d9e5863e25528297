"""From results to a choice."""

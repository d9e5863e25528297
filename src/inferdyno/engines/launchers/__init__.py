"""Scripts that run in an engine's own environment, where inferdyno is not installed."""

"""Every figure, derived from samples. docs/metrics.md gives the definitions."""

"""The run folder: a manifest, and raw samples appended as they finish."""

"""Searching an engine's settings."""

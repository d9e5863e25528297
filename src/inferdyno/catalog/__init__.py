"""Accelerators and instance prices, as data."""

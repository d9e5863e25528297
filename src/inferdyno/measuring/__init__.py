"""Measuring one endpoint, with the load generator in worker processes of its own."""

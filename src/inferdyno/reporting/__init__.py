"""Presentation. It formats what the lower layers computed."""

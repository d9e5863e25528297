"""What a model needs and how fast it would run, from its config.json alone."""

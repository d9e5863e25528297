"""Where engines run. A target runs things, and knows no engine's flags."""

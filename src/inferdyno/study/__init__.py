"""Reading a study, checking it, and running it."""

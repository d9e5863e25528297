"""Answer quality: what to ask, how an answer is marked, and the verdict against a baseline."""

"""The measured path: requests in, samples out."""

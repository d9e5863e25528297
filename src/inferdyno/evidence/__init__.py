"""What a server and its GPUs say of themselves, apart from the measured replies."""

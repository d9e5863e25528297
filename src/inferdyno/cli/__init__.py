"""One file a command: parse, call, print. Heavy modules load only when a command runs."""

"""Results on their way out: to a terminal, a pipe or a file."""

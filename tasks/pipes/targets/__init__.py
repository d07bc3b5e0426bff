"""Where a pipe's rows go."""

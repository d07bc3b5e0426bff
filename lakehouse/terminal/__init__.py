"""Writing to a terminal, for the command line and all that runs in its foreground."""

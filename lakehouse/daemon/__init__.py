"""Running tasks: for good in a `Daemon`, with its pipes, status and alerts, or for one command in `foreground`."""

"""A project's pipes by name: their instances, their catalog, and the processes that the daemon runs them in."""

"""Pipes in the service: their commands, status, scheduler and catalog."""

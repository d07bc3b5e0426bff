"""Batch pipes: read, transform and write, or move and purge."""

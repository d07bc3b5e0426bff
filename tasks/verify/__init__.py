"""Comparing the lake with the source."""

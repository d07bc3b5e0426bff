"""Pipes that act on whole files and tables: duplicate, move and purge."""

"""The project file: reading it, explaining its mistakes, and editing it."""

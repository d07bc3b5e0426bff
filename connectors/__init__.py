"""The outside world: sources and the lake, and the few types that they share."""

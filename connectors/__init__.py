"""The outside world: sources, targets and the lake, and the errors, types and settings that they share."""

"""The versioned format that landing writes and storage reads: see docs/reference/landing-format.md."""

"""The versioned format that landing writes and storage reads: see docs/landing-format.md."""

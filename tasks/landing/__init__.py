"""From a source into the landing zone."""

"""The work: selecting datasets, landing their changes, storing and verifying them."""

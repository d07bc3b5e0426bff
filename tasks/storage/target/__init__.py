"""Opening, writing and committing a current table and its changes table, whichever dataset feeds them."""

"""The object store, Iceberg tables and the key index."""

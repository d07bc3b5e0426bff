"""Iceberg tables: catalogs, commits, Parquet files, scans, and the key index that finds a key's row."""

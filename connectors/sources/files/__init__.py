"""CSV, Parquet and JSON Lines files, as queries for DuckDB."""

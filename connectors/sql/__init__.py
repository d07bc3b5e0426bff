"""Writing SQL: quoting, each engine's dialect, and the embedded DuckDB."""

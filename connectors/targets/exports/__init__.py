"""CSV and Parquet files, as their readers want them."""

"""Writing to systems outside the lake: databases, Delta tables, exported files, Snowflake and notifications."""

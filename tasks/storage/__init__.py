"""From the landing zone into Iceberg tables, exactly once."""

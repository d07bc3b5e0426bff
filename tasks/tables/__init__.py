"""The Iceberg tables that storage writes and maintenance keeps: their owner, layout, progress and history."""

"""Snowflake: its connection, its names and its statements."""

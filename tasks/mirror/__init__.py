"""The mirror task: Snowflake tables and views over the lake's, with no data copied."""

"""Where the lake's tables are made available."""

"""The commands, one module for each panel of `--help`. Each imports heavy code late, so that all start quickly."""

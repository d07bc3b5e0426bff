"""Batch pipes. `run` starts one: rows go through a `flow` in DuckDB to `targets`, and whole files and tables through
`transfers`.
"""

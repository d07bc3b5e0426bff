"""The validation engine: rules, and the SQL that DuckDB checks Arrow's rows with."""

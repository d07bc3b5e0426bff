"""The privacy engine: rules, keys, and what each method makes of a column."""

"""Looking at the changes that a source gives."""


def rows_of(changes, *columns):
    """Each change as a tuple: its operation, then these columns or all."""
    values = [changes.rows.values[name].to_pylist() for name in columns or changes.schema.names]
    return list(zip(changes.operations.to_pylist(), *values, strict=True))

"""Finding every version of a row that `lakehouse forget` must erase."""

"""Small tables to rename. Each has a row that never changes, so the source sends UNREAD only if a table is read."""

HISTORY = [("L", 1, "first"), ("L", 2, "UNREAD"), ("U", 1, "before"), ("U", 1, "after")]


def create(pipeline, *tables):
    for table in tables:
        pipeline.db(f"CREATE TABLE {table}(id int PRIMARY KEY, v text)")
        pipeline.db(f"INSERT INTO {table} VALUES (1, 'first'), (2, 'UNREAD')")


def update(pipeline, value, *tables):
    for table in tables:
        pipeline.db(f"UPDATE {table} SET v = '{value}' WHERE id = 1")


def lake_tables(pipeline):
    """The current tables. Any changes table that has another name than its current table is among them."""
    catalog = pipeline.catalog
    names = (".".join(each) for namespace in catalog.list_namespaces() for each in catalog.list_tables(namespace))
    return sorted({name.removesuffix("__changes") for name in names})

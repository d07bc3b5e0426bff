"""Small tables to rename. Each has a row that never changes, so the source sends UNREAD only if a table is read."""

from tests.support.servers import wait_until
from tests.support.traffic import metered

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


def assert_a_load_outlives_a_rename(pipeline, numbers):
    """`numbers` is the source's SQL for a table of 3,000 rows, with the column seq."""
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text)")
    pipeline.db(f"INSERT INTO t SELECT seq, concat('ROW', repeat('x', 100)) FROM {numbers}")
    pipeline.db("FLUSH BINARY LOGS" if pipeline.url.startswith("mysql") else "SELECT 1")
    pipeline.configure(chunk_size="16kB", load_rate="200kB/s", load_workers=1)
    log = pipeline.project.onboardings[0].zone().log("cdc")

    def rows_read():
        return sum(state.read.rows for state in log.refresh().states.values() if state.read)

    with metered(pipeline) as traffic, pipeline.daemon_in_a_thread():
        wait_until(lambda: rows_read() >= 1000)
        pipeline.db("ALTER TABLE t RENAME TO u; UPDATE u SET v = 'after' WHERE id = 1")
        assert rows_read() < 3000
        wait_until(lambda: pipeline.is_equal(f"{pipeline.db.schema}.u"))
        assert 3000 <= traffic.take().count("ROWx") + 1 < 3900
    assert lake_tables(pipeline) == [f"{pipeline.namespace}.u"]
    assert len(pipeline.changes("u")) in (3000, 3001)

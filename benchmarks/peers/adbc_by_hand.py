"""ADBC reads the table as Arrow, and PyIceberg writes it: a load, and an upsert of changed rows."""

import sys
import time
from pathlib import Path

import pyarrow as pa
from adbc_driver_postgresql import dbapi
from pyiceberg.catalog import load_catalog

_TABLE = "bench_public.orders"


def main(url: str, changed: str = "") -> None:
    """With the condition for `changed` rows, it prints the seconds that their upsert took."""
    lake = Path("lake").absolute()
    lake.mkdir(exist_ok=True)
    catalog = load_catalog("lakehouse", type="sql", uri=f"sqlite:///{lake}/catalog.db", warehouse=f"file://{lake}")
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM orders WHERE {changed or 'true'}")
        rows = cursor.fetch_arrow_table()
    # ADBC gives a numeric as text.
    amounts = pa.chunked_array(chunk.view(pa.string()) for chunk in rows["amount"].chunks).cast(pa.decimal128(12, 2))
    rows = rows.set_column(rows.column_names.index("amount"), "amount", amounts)
    if changed:
        began = time.perf_counter()
        catalog.load_table(_TABLE).upsert(rows, join_cols=["id"])
        print(time.perf_counter() - began)
    else:
        catalog.create_namespace("bench_public")
        catalog.create_table(_TABLE, rows.schema).append(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

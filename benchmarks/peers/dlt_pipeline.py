"""dlt loads the table into Iceberg, with its fastest backend."""

import os
import sys
from pathlib import Path

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

import dlt
from dlt.sources.sql_database import sql_table
from pyiceberg.catalog import load_catalog


def main(url: str) -> None:
    lake = Path("lake").absolute()
    target = dlt.destinations.filesystem(f"file://{lake}")
    pipeline = dlt.pipeline("bench", destination=target, dataset_name="bench_public", pipelines_dir="work")
    orders = sql_table(url, table="orders", backend="connectorx", reflection_level="full_with_precision")
    pipeline.run(orders, table_format="iceberg")
    # It keeps no catalog, and the check needs one.
    catalog = load_catalog("lakehouse", type="sql", uri=f"sqlite:///{lake}/catalog.db")
    catalog.create_namespace("bench_public")
    catalog.register_table("bench_public.orders", str(max(lake.glob("bench_public/orders/metadata/*.json"))))


if __name__ == "__main__":
    main(*sys.argv[1:])

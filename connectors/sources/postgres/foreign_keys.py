"""The foreign keys of a PostgreSQL database, read with no lock on any table."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from connectors.sources.dataset_facts import ForeignKey

_NAMES = """ARRAY(SELECT a.attname::text FROM unnest(k.{numbers}) WITH ORDINALITY u(number, place)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (k.{table}, u.number) ORDER BY u.place)"""
# A partition is no dataset, so a key from or to one counts as its root's.
FOREIGN_KEYS = f"""
SELECT DISTINCT cn.nspname::text AS namespace, c.relname::text AS relation,
       {_NAMES.format(numbers="conkey", table="conrelid")} AS columns,
       pn.nspname::text AS parent_namespace, p.relname::text AS parent,
       {_NAMES.format(numbers="confkey", table="confrelid")} AS parent_columns
FROM pg_constraint k
JOIN pg_class c ON c.oid = coalesce(pg_partition_root(k.conrelid)::oid, k.conrelid)
JOIN pg_class p ON p.oid = coalesce(pg_partition_root(k.confrelid)::oid, k.confrelid)
JOIN pg_namespace cn ON cn.oid = c.relnamespace JOIN pg_namespace pn ON pn.oid = p.relnamespace
WHERE k.contype = 'f' ORDER BY 1, 2, 3, 4, 5, 6
"""


def foreign_keys_by_table(rows: Iterable[Sequence[Any]]) -> dict[tuple[str, str], tuple[ForeignKey, ...]]:
    """From the rows of `FOREIGN_KEYS`."""
    keys = defaultdict(list)
    for namespace, table, columns, parent_namespace, parent, parent_columns in rows:
        key = ForeignKey(columns=columns, parent=(parent_namespace, parent), parent_columns=parent_columns)
        keys[namespace, table].append(key)
    return {name: tuple(own) for name, own in keys.items()}

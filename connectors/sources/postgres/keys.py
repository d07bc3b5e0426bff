"""Finding rows by the text of their keys, through the key's index, whatever its types."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.connection import PostgresConnection
from connectors.sources.problems import altered
from connectors.sql.quoting import literal, quoted
from connectors.types.arrays import mask, replace_all

# A key is cast to the type under any domain, with no length: a cast to either could fail, or cut the key short.
# The index's own operator is named since an extension's, such as citext's, is not on our search path.
_COMPARISONS = """
WITH RECURSIVE typed(attnum, attname, attnotnull, type) AS (
    SELECT attnum, attname, attnotnull, atttypid FROM pg_attribute
    WHERE attrelid = %(table)s AND attname = ANY(%(names)s)
    UNION ALL SELECT attnum, attname, attnotnull, typbasetype FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd')
SELECT a.attname, format_type(t.oid, -1), t.typtype = 'e', k.equals, k.collation_name
FROM typed a JOIN pg_type t ON t.oid = a.type AND t.typtype <> 'd'
LEFT JOIN LATERAL (
    SELECT format('OPERATOR(%%s.%%s)', o.oprnamespace::regnamespace, o.oprname) AS equals,
           nullif(u.collation_oid, 0)::regcollation::text AS collation_name
    FROM pg_index i
    CROSS JOIN unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[]) u(attnum, class, collation_oid)
    JOIN pg_opclass c ON c.oid = u.class AND c.opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
    JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype, m.amopstrategy)
                    = (c.opcfamily, c.opcintype, c.opcintype, 3)
    JOIN pg_operator o ON o.oid = m.amopopr
    WHERE i.indrelid = %(table)s AND u.attnum = a.attnum AND a.attnotnull AND i.indisvalid AND i.indpred IS NULL
    ORDER BY i.indisreplident DESC, i.indisprimary DESC LIMIT 1) k ON true
"""
# With many keys the planner would rather read the whole table.
_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"
_ESCAPE = re.compile(rb"\\(\\|x[0-9a-f]{2})")


@dataclass(frozen=True)
class _Comparison:
    """How one column of a key is compared with a text."""

    column: str
    type: str
    is_enum: bool
    equals: str | None
    """The operator of an index on it. None if it has none, or may be NULL."""
    collation: str | None

    def with_text(self, text: str) -> str:
        column, value = f"source.{quoted(self.column)}::{self.type}", f"{text}::{self.type}"
        if self.is_enum:
            # A label that has been renamed since matches nothing, where a cast would fail.
            value = f"(SELECT label FROM unnest(enum_range(NULL::{self.type})) label WHERE label::text = {text})"
        if self.equals is None:
            # In arrays, NULL equals NULL.
            return f'ARRAY[{column}::text COLLATE "C"] = ARRAY[{value}::text COLLATE "C"]'
        return f"{column} {self.equals} {value}" + (f" COLLATE {self.collation}" if self.collation else "")


def rows_with_keys(connection: PostgresConnection, version: SchemaVersion, table: str, keys: Sequence[pa.Array]) -> str:
    """What follows FROM. It also sets the transaction's planner to use the index."""
    names = version.wanted.key or version.dataset.layout.key
    found = connection.execute(_COMPARISONS, {"table": version.dataset.detail["oid"], "names": list(names)})
    comparisons = {row[0]: _Comparison(*row) for row in found}
    if len(comparisons) < len(names):
        raise altered(version.dataset.name)
    if set(names) >= set(version.dataset.layout.key) and all(each.equals for each in comparisons.values()):
        connection.execute(_BY_INDEX)
    aliases = [f"k{place}" for place in range(len(names))]
    arrays = ", ".join(f"{literal(_array_of(texts))}::text[]" for texts in keys)
    equal = " AND ".join(comparisons[name].with_text(f"wanted.{k}") for name, k in zip(names, aliases, strict=True))
    return f"{table} source WHERE EXISTS (SELECT FROM unnest({arrays}) wanted({', '.join(aliases)}) WHERE {equal})"


def _array_of(texts: pa.Array) -> str:
    """As PostgreSQL spells an array."""
    is_garbled = mask(pc.starts_with(texts, "\0"))
    raw = texts.cast(pa.binary())
    if is_garbled.any():
        stored = pa.array(map(_as_stored, raw.filter(is_garbled).to_pylist()), pa.binary())
        raw = pc.replace_with_mask(raw, pa.array(is_garbled), stored)
    items = pc.binary_join_element_wise(b'"', replace_all(raw, (b"\\", b"\\\\"), (b'"', b'\\"')), b'"', b"")
    joined: bytes = pc.binary_join(pa.ListArray.from_arrays([0, len(items)], items.fill_null(b"NULL")), b",")[0].as_py()
    return "{" + joined.decode(errors="surrogateescape") + "}"


def _as_stored(identity: bytes) -> bytes:
    """The bytes of a key that is not valid text, which `Rows.identity` gives as a NUL and then with escapes."""
    return _ESCAPE.sub(lambda found: b"\\" if found[1] == b"\\" else bytes([int(found[1][1:], 16)]), identity[1:])

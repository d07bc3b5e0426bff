from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from connectors.errors import LakehouseError, first_line, how_to_install
from connectors.sql.quoting import quoted
from connectors.types.arrays import lake_type_of

_OWNER = "lakehouse.pipe"
HELD_AS = {"time": "string", "uuid": "string", "list<time>": "list<string>", "list<uuid>": "list<string>"}
"""The lake's types that Delta lacks, and the type that it holds each in."""
Mode = Literal["replace", "append", "merge"]


class DeltaTable:
    """A Delta table that a pipe writes through deltalake. It need not exist yet, but must be some pipe's."""

    def __init__(self, location: str, options: Mapping[str, str], pipe: str) -> None:
        try:
            import deltalake
        except ModuleNotFoundError:
            raise LakehouseError("format: delta needs the delta extra.", how_to_install("delta")) from None
        self._library: Any = deltalake
        self.location = location
        self._options = dict(options)
        self._pipe = pipe
        self.exists = deltalake.DeltaTable.is_deltatable(location, self._options)
        self._table = deltalake.DeltaTable(location, storage_options=self._options) if self.exists else None
        if self._table and _OWNER not in self._table.metadata().configuration:
            raise LakehouseError(f"The Delta table at {location} is not a pipe's.", "Name another table or location.")

    @property
    def columns(self) -> dict[str, str]:
        held = pa.schema(self._table.schema().to_arrow()) if self._table else pa.schema([])
        return {field.name: type_ for field in held if (type_ := lake_type_of(field.type))}

    def last_marker(self) -> int | None:
        """The marker of the pipe's latest append. Delta's log keeps one for each application, through checkpoints."""
        version: int | None = self._table.transaction_version(f"{_OWNER}.{self._pipe}") if self._table else None
        return version

    def commit(self, rows: pa.RecordBatchReader, mode: Mode, key: Sequence[str], marker: int) -> int:
        """Returns how many rows the table then has."""
        try:
            if mode == "merge" and self._table:
                same = " AND ".join(f"old.{quoted(name)} = new.{quoted(name)}" for name in key)
                merging = self._table.merge(rows, same, "new", "old", merge_schema=True)
                merging.when_matched_update_all().when_not_matched_insert_all().execute()
            else:
                if self._table is None:
                    self._table = self._library.DeltaTable.create(
                        self.location,
                        rows.schema,
                        configuration={_OWNER: self._pipe},
                        storage_options=self._options,
                        raise_if_key_not_exists=False,
                    )
                row_mode, schema_mode = ("overwrite", "overwrite") if mode == "replace" else ("append", "merge")
                markers = [self._library.Transaction(f"{_OWNER}.{self._pipe}", marker)]
                properties = self._library.CommitProperties(app_transactions=markers)
                self._library.write_deltalake(
                    self._table, rows, mode=row_mode, schema_mode=schema_mode, commit_properties=properties
                )
        except self._library.exceptions.DeltaError as error:
            # Past its first clause, a message may quote rows.
            reason = first_line(error).partition(":")[0]
            raise LakehouseError(f"The Delta table at {self.location} was not written: {reason}.") from None
        return int(self._table.count())

"""The capability to compute a generated column's value, where the log has neither it nor all of its inputs."""

from typing import Protocol, runtime_checkable

from connectors.types.batch import Rows
from connectors.types.schema import Schema


@runtime_checkable
class Computing(Protocol):
    """A source whose changes may have `uncomputed` values. Storage asks for them once it has filled in unsent ones."""

    def compute(self, formula: str, schema: Schema, rows: Rows) -> Rows | None:
        """The formula's column for each of these rows, which are as the lake holds them.

        None unless the values are sure to be those that the source had. Raises if the source cannot be asked now.
        """

"""Which partitions an ALTER TABLE brought rows to, or took rows from."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from connectors.sources.capabilities.stream import MissedChanges
from connectors.sources.contract import Dataset
from connectors.sources.mysql.tokens import Words
from connectors.types.batch import Position

_NAME = r"(?:[\w$]+|`) "
_NAMES = rf"(?!ALL ){_NAME}(?:, {_NAME})*"
_TABLE = rf"TABLE {_NAME}(?:\. {_NAME})?"
_VALIDATION = r"(?:WITH(?:OUT)? VALIDATION )?"
_FORMS = {
    "dropped": re.compile(rf"DROP PARTITION (?:IF EXISTS )?{_NAMES}"),
    "truncated": re.compile(rf"TRUNCATE PARTITION {_NAMES}"),
    "exchanged": re.compile(rf"EXCHANGE PARTITION {_NAME}WITH {_TABLE}{_VALIDATION}"),
    "reorganized": re.compile(rf"REORGANIZE PARTITION {_NAMES}INTO \(\) "),
    "detached": re.compile(rf"CONVERT PARTITION {_NAME}TO {_TABLE}"),
    "attached": re.compile(
        rf"CONVERT {_TABLE}TO PARTITION {_NAME}VALUES (?:LESS THAN (?:\(\) |MAXVALUE )|IN \(\) ){_VALIDATION}"
    ),
}
_KEEPS_ROWS = re.compile(rf"(?:REBUILD|OPTIMIZE|ANALYZE|CHECK) PARTITION (?:ALL |{_NAMES})")


class PartitionChange(NamedTuple):
    """What a statement did to some partitions, and to no others."""

    verb: str
    names: tuple[str, ...]
    """In lower case."""

    def missed(self, position: Position, tables: Sequence[Dataset]) -> MissedChanges:
        """`tables` are the versions of its table, from before it to after it."""
        known = {name for each in tables for name in each.bounds}
        # These two may name a subpartition, whose bounds we do not keep.
        is_unknown = self.verb in ("truncated", "exchanged") and not known >= {*self.names}
        if is_unknown or not all(each.bounds and not each.detail.get("recomputes") for each in tables):
            return MissedChanges(position, self.reason)
        return MissedChanges(position, self.reason, self.names, self.verb in ("exchanged", "attached"))

    @property
    def reason(self) -> str:
        return f"a partition was {self.verb}"


def keeps_rows(words: Words) -> bool:
    return bool(_KEEPS_ROWS.fullmatch(words.outline()))


def partition_change(words: Words) -> PartitionChange | None:
    """`words` are all the clauses. None unless they are, to the last word, one that names its partitions."""
    outline, rest = words.outline(), words.copy()
    verb = next((verb for verb, form in _FORMS.items() if form.fullmatch(outline)), None)
    if verb is None:
        return None
    rest.skip_past("PARTITION")
    rest.take("IF EXISTS")
    names = [rest.name()]
    while rest.take(","):
        names.append(rest.name())
    for definition in rest.bracketed().clauses() if rest.take("INTO") else ():
        definition.take("PARTITION")
        names.append(definition.name())
    return PartitionChange(verb, tuple(dict.fromkeys(map(str.lower, names))))

"""The columns that a table had between two statements, where the catalog was not read until after both."""

from collections.abc import Sequence

from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.identities import Identity, Step
from connectors.sources.mysql.kinds import Kind
from connectors.sources.mysql.values import kinds_of
from connectors.types.batch import Position


class Steps:
    """The statements that led to a dataset's schema versions."""

    def __init__(self, versions: Sequence[SchemaVersion]) -> None:
        self._versions = versions
        self._steps: dict[Position, tuple[Step, int]] = {}
        """Each with the index of the first version that reflects it."""
        server = versions[-1].dataset.detail.get("seen", [None])[0]
        for at, version in enumerate(versions):
            if version.dataset.detail.get("steps") and (identity := Identity.of(version.dataset)).server == server:
                self._steps = {step.position: (step, at) for step in identity.steps} | self._steps

    def has_followed(self, position: Position) -> bool:
        """Whether the versions themselves say all that the statement at this position did to the rows."""
        step, at = self._steps.get(position, (None, 0))
        return bool(step and step.is_followed and at and self._versions[at - 1].dataset.value_forms)

    def allows(self, version: SchemaVersion, position: Position) -> bool:
        """False if a name of this version meant another column at that position."""
        step, at = self._before(position)
        if step is None or (not version.dataset.detail.get("steps") and version in self._versions[at:]):
            return True
        return all(step.ids.get(each.name.lower(), each.id) == each.id for each in version.dataset.layout.columns)

    def interim(self, position: Position) -> tuple[SchemaVersion, Step] | None:
        """The next version, with just the columns that the table had at this position. None if it needs or has none.

        They have that version's names and types, so that its privacy rules hold and no type narrows again.
        """
        step, at = self._before(position)
        if step is None or not at or not self._is_exact(at) or step.position == max(self._positions_of(at)):
            return None
        old, new, ids = self._versions[at - 1], self._versions[at], {*step.ids.values()}
        dropped = ids - {each.id for each in new.dataset.layout.columns}
        sources = ((new, ids), (old, dropped))
        kept = [(c, kinds_of(v)[c.name]) for v, some in sources for c in v.dataset.layout.columns if c.id in some]
        wanted = tuple(column for version, some in sources for column in version.wanted.columns if column.id in some)
        if len({column.name.lower() for column, _ in kept}) < len(kept) or not ids >= {*new.dataset.layout.key_ids}:
            return None
        layout = new.dataset.layout.model_copy(update={"columns": tuple(column for column, _ in kept)})
        detail = {**new.dataset.detail, "kinds": [list(kind) for _, kind in kept]}
        dataset = new.dataset.model_copy(update={"layout": layout, "detail": detail})
        schema = new.wanted.model_copy(update={"columns": wanted})
        return new.model_copy(update={"dataset": dataset, "wanted": schema}), step

    def _before(self, position: Position) -> tuple[Step | None, int]:
        return self._steps.get(max((each for each in self._steps if each < position), default=-1), (None, 0))

    def _positions_of(self, at: int) -> list[Position]:
        return [position for position, (_, first) in self._steps.items() if first == at]

    def _is_exact(self, at: int) -> bool:
        """Whether all the statements that led to this version were followed, and kept every value."""
        before, after = self._versions[at - 1 : at + 1]
        old, new = before.dataset, after.dataset
        is_same = (old.layout.origin, before.wanted.key_ids) == (new.layout.origin, after.wanted.key_ids)
        if not is_same or not after.wanted.key or old.derived or new.derived:
            return False
        are_kept = all(new.value_forms.get(id_, form) == form for id_, form in old.value_forms.items())
        return are_kept and all(map(self.has_followed, self._positions_of(at)))


def fits_in(logged: Kind, kind: Kind) -> bool:
    """Whether a column of this kind holds every such value, and prints it alike."""
    if logged.form != kind.form or kind.form not in ("int", "decimal") or logged == kind:
        return logged == kind.in_log
    return logged.size < kind.size and logged.scale == kind.scale and (logged.unsigned or not kind.unsigned)

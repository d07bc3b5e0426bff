"""Whether a read in ranges goes on through a change of columns, and how its chunks so far are then brought forward."""

from collections.abc import Sequence, Set
from itertools import groupby

from connectors.sources.contract import SchemaVersion
from connectors.types.schema import Schema
from tasks.landing.drift import edits_between, required_load
from tasks.landing.privacy import landed_schema
from tasks.landing_zone.edits import Relabeled
from tasks.landing_zone.records import Altered, ChunkRead, OlderFiles


def alterations(old: SchemaVersion, new: SchemaVersion, unwanted: Set[str], time: int) -> tuple[Altered, ...] | str:
    """What takes chunks from one version to the next, or why nothing can. `unwanted` are the old names left out now."""
    traced = _traced(new)
    if old.wanted.origin != traced.wanted.origin:
        return "nothing shows that its columns are still the same ones"
    if request := required_load(old, traced):
        return request.reason
    if old.dataset.layout.key_ids != traced.dataset.layout.key_ids:
        return "the key changed"
    ids, kept = ({each.name: each.id for each in version.dataset.layout.columns} for version in (old, traced))
    wanted = {each.id: each for each in traced.wanted.columns}
    for was in old.wanted.columns:
        if was.name in unwanted or (was.id in kept.values() and was.id not in wanted):
            return f"the column {was.name} is left out now, and its chunks have the values"
        if wanted.get(was.id, was).protection != was.protection:
            return "its privacy rules changed"
    # A chunk or a cursor that went by such a name may have had either column.
    if reused := [name for name, id_ in kept.items() if ids.get(name, id_) != id_]:
        return f"another column has taken the name {reused[0]}"
    # Where ids come from names, only its place shows that a column was dropped and added again.
    if [id_ for id_ in ids.values() if id_ in kept.values()] != [id_ for id_ in kept.values() if id_ in ids.values()]:
        return "its columns are in another order"
    edits = edits_between(old, traced)
    if any(isinstance(each, Relabeled) for each in edits):
        return "a label was renamed, and its chunks may have either text"
    first = Altered(columns=landed_schema(traced), edits=edits, position=0, time=time)
    return (first,) if traced is new else (first, Altered(columns=landed_schema(new), position=0, time=time))


def older_files(chunks: Sequence[ChunkRead], columns: Schema) -> tuple[OlderFiles, ...]:
    """For a load in these columns, whose files are those of the chunks, in order."""
    found: list[OlderFiles] = []
    later: tuple[Altered, ...] = ()
    for (had, altered), alike in groupby(reversed(chunks), lambda each: (each.columns, each.altered)):
        some = list(alike)
        later = altered * len(some) + later
        count = sum(len(each.files) for each in some)
        if count and (found or later or had != columns):
            found.append(OlderFiles(count=count, columns=had, later=later))
    return tuple(reversed(found))


def _traced(version: SchemaVersion) -> SchemaVersion:
    """With the ids that its columns had before, where the source has given them new ones."""
    if (dataset := version.dataset.traced) is None:
        return version
    ids = {each.name: each.id for each in dataset.layout.columns}
    columns = tuple(each.model_copy(update={"id": ids[each.name]}) for each in version.wanted.columns)
    wanted = version.wanted.model_copy(update={"columns": columns, "origin": dataset.layout.origin})
    return version.model_copy(update={"dataset": dataset, "wanted": wanted})

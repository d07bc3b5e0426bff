"""What the labels of an enum may mean in a log that shows their text, and not the moment when one was renamed."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.contract import SchemaVersion
from connectors.sources.dataset_facts import Label
from connectors.types.batch import Changes
from connectors.types.schema import element_of

Labels = Mapping[str, Label]
"""One enum's labels at one time, by their ids."""


def renamed_labels(old: Labels, new: Labels) -> dict[str, str]:
    """The new text, by the old."""
    return {label.text: new[id_].text for id_, label in old.items() if id_ in new and new[id_].text != label.text}


def reused_labels(times: Sequence[Labels]) -> set[str]:
    """The texts that may have passed from one label to another, as in a swap, even one that was undone."""
    meanings = Counter(text for text, _ in {(label.text, id_) for labels in times for id_, label in labels.items()})
    edited = _edited(times)
    undone = {times[0][id_].text for id_ in edited if times[0][id_].text == times[-1][id_].text}
    return {text for text, count in meanings.items() if count > 1} | (undone if len(edited) > 1 else set())


def ambiguous_labels(times: Sequence[Labels]) -> set[str]:
    """With those that might have been reused between two times, since several statements renamed several labels."""
    edited = _edited(times)
    if len({times[-1][id_].version for id_ in edited}) > 1:
        return reused_labels(times) | {labels[id_].text for labels in times for id_ in edited if id_ in labels}
    return reused_labels(times)


def has_labels(versions: Sequence[SchemaVersion]) -> bool:
    return any(version.dataset.labels for version in versions)


def has_ambiguous_labels(changes: Changes, versions: Sequence[SchemaVersion]) -> bool:
    """Whether some value cannot be traced to one label, through all the versions that the log may have rows in."""
    datasets = [each.dataset for each in versions if each.wanted.origin == changes.schema.origin]
    latest = datasets[-1].labels if datasets else {}
    for column in (each for each in changes.schema.columns if each.id in latest):
        # The enum may be older than the column.
        shown = (labels for each in datasets for labels in each.labels.values() if labels.keys() & latest[column.id])
        ambiguous = ambiguous_labels(list(shown))
        known = {label.text for each in datasets for label in each.labels.get(column.id, {}).values()}
        values = changes.rows.values[column.name]
        values = pc.list_flatten(values) if element_of(column.type) else values
        if values.type != pa.string() or column.name in changes.rows.originals:
            if ambiguous:
                return True
        elif not set(values.drop_null().unique().to_pylist()) <= known - ambiguous:
            return True
    return False


def _edited(times: Sequence[Labels]) -> list[str]:
    return [id_ for id_, label in times[0].items() if times[-1].get(id_, label) != label]

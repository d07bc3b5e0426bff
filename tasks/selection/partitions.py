"""Which of a table's partition bounds say anything of its rows in the lake."""

from connectors.sources.bounds import UNKNOWN
from connectors.sources.contract import Dataset
from connectors.types.schema import Schema


def plain_columns(dataset: Dataset, wanted: Schema) -> dict[str, str]:
    """By id, the types of the key's columns that the lake holds as the source does: with no rule, and not retyped."""
    natural = {column.id: column.type for column in dataset.layout.columns}
    key = (column for column in wanted.columns if column.name in wanted.key)
    return {each.id: each.type for each in key if not each.protection and natural.get(each.id) == each.type}


def with_plain_bounds(dataset: Dataset, wanted: Schema) -> Dataset:
    """Without bounds on other columns. They would be of no use, and would put a protected column's values on record."""
    plain = plain_columns(dataset, wanted).keys() if dataset.bounds else set[str]()
    bounds = {
        name: tuple(each if plain >= {*each.columns} else UNKNOWN for each in region)
        for name, region in dataset.bounds.items()
    }
    return dataset if bounds == dataset.bounds else dataset.model_copy(update={"bounds": bounds})

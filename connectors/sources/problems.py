"""The errors that several sources report in the same words."""

from collections.abc import Sequence

from connectors.errors import LakehouseError, TransientError


class AlteredError(TransientError):
    """DDL overtook a read, so the rows may not be those of the snapshot."""


def altered(dataset: str) -> AlteredError:
    return AlteredError(f"{dataset} was altered or rewritten while it was being read.", "Try again.")


class ReorderedError(AlteredError):
    """A key is no longer in the order that a read's ranges were cut by, so the read must begin again."""


def reordered(dataset: str) -> ReorderedError:
    return ReorderedError(f"The key of {dataset} was given another order while it was being read.", "Try again.")


def cannot_stream(connection: str, cause: str, remedy: str) -> LakehouseError:
    return LakehouseError(f"{connection} cannot stream changes: {cause}", remedy)


def unreadable_url(connection: str, example: str, *, that: str = "can be read") -> LakehouseError:
    return LakehouseError(
        f"connections.{connection} is not a URL that {that}.",
        f"Write it as {example}. A password that comes from a "
        "${VARIABLE} may hold any character; one written in the URL must be percent-encoded.",
    )


def first_and_more(names: Sequence[str]) -> str:
    """As in "orders and 3 more"."""
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")

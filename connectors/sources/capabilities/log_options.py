"""Capabilities that only some change logs, or their streams, have."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from pydantic import BaseModel

from connectors.errors import LakehouseError
from connectors.sources.capabilities.read import Waiting
from connectors.sources.capabilities.stream import log_of
from connectors.sources.contract import Dataset, Source
from connectors.types.batch import Position


@runtime_checkable
class CapturingLog(Protocol):
    """A log that has a dataset's changes only if the server is set up for it, as by a publication."""

    def check_capturable(self, datasets: Sequence[Dataset]) -> None:
        """Raise, with the remedy, unless these datasets' changes can be captured."""

    def capture(self, datasets: Sequence[Dataset]) -> Mapping[str, LakehouseError]:
        """Capture these datasets and no others. Returns those that could not be captured."""


@runtime_checkable
class RetainingLog(Protocol):
    """A log that the server keeps until we have read it, as for a replication slot."""

    def reserve(self, waiting: Waiting) -> None:
        """Have the source keep its log for us from now on, unless it does already."""

    def release(self) -> list[str]:
        """Remove what we created on the source, and name it."""

    def retained_bytes(self) -> int | None:
        """How much log the source keeps for us. None if it is not reserved."""


def retaining_log_of(source: Source) -> RetainingLog | None:
    return log if isinstance(log := log_of(source), RetainingLog) else None


@runtime_checkable
class AcknowledgingStream(Protocol):
    """A stream that tells its server what we have made durable."""

    def acknowledge(self, position: Position) -> None:
        """Let the source forget what came before `position`."""


class Replay(BaseModel, frozen=True):
    """One reading of a log-only dataset from its oldest change, which takes the place of a load."""

    number: int | None = None
    """When it changes, the log is read from its start. None until the log has shown some columns."""
    resumed: int | None = None
    """When it changes, a person has accepted any gap that there is."""


@runtime_checkable
class ReplayingStream(Protocol):
    """A stream of datasets that are not `loadable`. Each is read, and can fail, apart from the others."""

    def set_replays(self, replays: Mapping[str, Replay]) -> None:
        """They hold from the next `follow`."""

    def faults(self) -> Mapping[str, LakehouseError]:
        """The datasets that are not being read, and why."""

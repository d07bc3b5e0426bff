"""Each dataset's last verification, kept in the landing zone.

All of an onboarding's results are in one numbered document. A writer creates the next number, and starts again if
another got there first, so that verifications in several processes lose none of each other's results.
"""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from connectors.errors import Problem
from tasks.documents import numbered_key, numbers_in
from tasks.landing_zone.zone import LandingZone


class Verification(BaseModel, frozen=True):
    """The outcome of a dataset's last verification."""

    time: float
    result: str = Field(description="equal, different, unproved, error, dropped or skipped.")
    differing: int
    has_failed: bool = Field(default=False, description="Whether the last one that was completed found a difference.")
    problem: Problem | None = Field(default=None, description="Why it proved nothing, for unproved and error.")

    def after(self, earlier: "Verification | None") -> "Verification":
        """The one to keep. A verification that proved nothing does not clear an earlier difference."""
        if earlier and earlier.time > self.time:
            return earlier
        is_still_failed = self.result in ("error", "unproved") and earlier is not None and earlier.has_failed
        return self.model_copy(update={"has_failed": self.result == "different" or is_still_failed})


_VERIFICATIONS = TypeAdapter(dict[str, Verification])


def read_verifications(zone: LandingZone) -> dict[str, Verification]:
    return _latest(zone)[1]


def note_verifications(zone: LandingZone, results: Mapping[str, Verification]) -> None:
    while True:
        number, known = _latest(zone)
        merged = known | {name: each.after(known.get(name)) for name, each in results.items()}
        if zone.store.create(_key(zone, number + 1), _VERIFICATIONS.dump_json(merged)):
            *older, newest = numbers_in(zone.store, _folder(zone))
            # If there is a later one, ours may only have taken a number that was used and then deleted.
            if newest == number + 1:
                zone.store.delete([_key(zone, each) for each in (0, *older)])
                zone.notice.post()
                return


def _latest(zone: LandingZone) -> tuple[int, dict[str, Verification]]:
    number = max(numbers_in(zone.store, _folder(zone)), default=0)
    while (content := zone.store.read(_key(zone, number))) is None:
        if not (newer := numbers_in(zone.store, _folder(zone), number)):
            return number, {}
        number = newer[-1]
    with suppress(ValidationError):
        return number, _VERIFICATIONS.validate_json(content)
    return number, {}


def _folder(zone: LandingZone) -> str:
    return f"{zone.folder}/status/verify"


def _key(zone: LandingZone, number: int) -> str:
    """Number 0 is the one file in which release 0.1.0 kept the results."""
    return numbered_key(_folder(zone), number) if number else f"{_folder(zone)}.json"

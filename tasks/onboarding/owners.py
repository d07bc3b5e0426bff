"""Which project file an onboarding belongs to. Several may share a landing zone, and cron's is mostly idle."""

import socket
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tasks.documents import Document, read_document, write_document
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Onboarding
from tasks.onboarding.reports import stored_report

_CACHE_ID = "_cache-id"


class Owner(Document, frozen=True):
    """The project file and machine from which an onboarding was last run."""

    project_file: str
    host: str
    cache_id: str | None
    """A container has another host name at each start, but keeps its cache."""
    onboardings: tuple[str, ...] = ()
    """All that the file had then."""


def note_owner(onboarding: Onboarding, zone: LandingZone) -> None:
    if onboarding.project_file is None:
        return
    with suppress(OSError), Path(onboarding.lake.cache, _CACHE_ID).open("x") as file:
        file.write(uuid.uuid4().hex)
    owner = _here(Path(onboarding.project_file), onboarding.lake.cache, onboarding.siblings)
    if owner != read_owner(zone):
        write_document(zone.store, _key(zone), owner)


def read_owner(zone: LandingZone) -> Owner | None:
    return read_document(zone.store, _key(zone), Owner)


def is_ours(zone: LandingZone, project_file: Path, cache: str, present: Iterable[str]) -> bool:
    """Whether this project is known to have been the last to run an onboarding. `present` are those in its file."""
    owner = read_owner(zone)
    if owner is None:
        # Owners were not always noted, but each task has always had a folder in the cache.
        return Path(cache, zone.folder, "landing").is_dir()
    here = _here(project_file, cache)
    was_moved = _has_same_cache(owner, here) and not Path(owner.project_file).exists()
    if was_moved or _is_same_place(owner, here):
        return True
    return any(_has_gone_on_without(zone, owner, LandingZone(zone.store, name)) for name in present)


def is_in_use(zone: LandingZone, own_file: Path) -> bool:
    """Whether it is known to be live: it is running, or another project file on this machine last ran it."""
    if any(stored_report(zone, kind).is_running for kind in ("landing", "reload_landing")):
        return True
    other = Path(owner.project_file) if (owner := read_owner(zone)) else None
    return other is not None and other.is_file() and not (own_file.exists() and other.samefile(own_file))


def _has_gone_on_without(zone: LandingZone, owner: Owner, ours: LandingZone) -> bool:
    """Whether one of our onboardings is run from where that one was, and the file there no longer has it either."""
    place = read_owner(ours)
    if place is None or not _is_same_place(owner, place):
        return False
    # A daemon does not note its other onboardings' owner again when one is removed.
    landing = stored_report(ours, "landing")
    return zone.folder not in place.onboardings or (landing.is_running and not landing.runs_once)


def _is_same_place(one: Owner, other: Owner) -> bool:
    """A path alone proves nothing, since every container may have its project file at the same one."""
    return one.project_file == other.project_file and (one.host == other.host or _has_same_cache(one, other))


def _has_same_cache(one: Owner, other: Owner) -> bool:
    return one.cache_id is not None and one.cache_id == other.cache_id


def _here(project_file: Path, cache: str, onboardings: tuple[str, ...] = ()) -> Owner:
    cache_id, path = None, Path(cache, _CACHE_ID)
    with suppress(OSError, UnicodeError):
        # With the inode, a copy of the cache does not pass for the original.
        cache_id = f"{token}-{path.stat().st_ino}" if (token := path.read_text()) else None
    # Only the folder is resolved: Kubernetes mounts a file as a link whose target changes with each edit.
    named = project_file.parent.resolve() / project_file.name
    return Owner(project_file=str(named), host=socket.gethostname(), cache_id=cache_id, onboardings=onboardings)


def _key(zone: LandingZone) -> str:
    return f"{zone.folder}/owner.json"

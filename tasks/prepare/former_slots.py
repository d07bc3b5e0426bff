"""The slots that this project made for a landing zone which has since been deleted.

A slot's name does not say whose it is, and the landing zone that named it is gone. So the project's cache
keeps the names too. Without that note we say nothing: an idle slot may belong to a lake that cron runs.
"""

import hashlib
from contextlib import closing, suppress
from pathlib import Path

import structlog

from connectors.sources.capabilities.log_options import retaining_log_of
from connectors.sources.contract import Binding
from connectors.sources.registry import open_source
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.selection import Selection

_logger = structlog.get_logger()


def note_slot(onboarding: Onboarding, selection: Selection) -> None:
    """Remember this selection's slot, and warn of earlier ones for which the source still keeps its log."""
    # By location, so that a project which was copied with its cache takes none of the original's slots for its own.
    zone = hashlib.sha256(onboarding.lake.landing_location.encode()).hexdigest()[:16]
    folder, own = Path(onboarding.lake.cache, "slots", zone, onboarding.name), onboarding.own_name(selection)
    names: list[str] = []
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / own).touch()
        names = sorted(each.name for each in folder.iterdir() if each.name != own)
    for name in names:
        with closing(open_source(Binding(onboarding.settings.source, onboarding.url, name))) as source:
            kept = log.retained_bytes() if (log := retaining_log_of(source)) else None
        if kept is not None:
            _logger.warning(
                f"This project made the replication slot {name} on {onboarding.settings.source}, for a landing zone "
                f"that is no longer at {onboarding.lake.landing_location}. It keeps {kept:,} bytes of log.",
                remedy="Unless that landing zone is in use elsewhere, run in that database: "
                f"SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION IF EXISTS {name};",
            )

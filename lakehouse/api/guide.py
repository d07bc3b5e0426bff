"""The guided onboarding's steps."""

import threading
from collections.abc import Sequence

from cachetools import TTLCache, cached
from fastapi import APIRouter, Depends
from pydantic import BaseModel, Field

from connectors.sources.contract import Dataset
from lakehouse.api.access import REFUSALS, ThisDaemon, require_token
from lakehouse.config import draft as drafting
from lakehouse.config.draft import ConnectionChoice, OnboardingDraft, Text
from lakehouse.config.editing import add_onboarding
from lakehouse.config.preview import Preview
from lakehouse.daemon.daemon import Daemon

router = APIRouter(prefix="/api/v1", dependencies=[Depends(require_token)], responses=REFUSALS, tags=["onboarding"])


class KnownConnection(BaseModel):
    """A connection in the project file, without its URL."""

    name: str
    kind: str


class FoundDataset(BaseModel):
    """A table, view or topic that a connection has."""

    name: str
    kind: str
    estimated_rows: int
    no_cdc: str | None


class PatternQuery(BaseModel):
    """A selection rule to try on a connection's datasets."""

    connection: ConnectionChoice
    pattern: Text


class AddedOnboarding(BaseModel):
    """Where a new onboarding was written."""

    file: str
    variable: str | None = Field(description="Holds the password. It must be set before the daemon's next start.")


@router.get("/connections")
def connections(daemon: ThisDaemon) -> list[KnownConnection]:
    return [
        KnownConnection(name=name, kind=url.partition("://")[0]) for name, url in daemon.project.connections.items()
    ]


@router.post("/guide/connect")
def connect(daemon: ThisDaemon, connection: ConnectionChoice) -> list[FoundDataset]:
    """Test a connection, and list its tables and views."""
    _discover.cache_clear()
    found = _datasets(daemon, connection)
    return [FoundDataset(name=d.name, kind=d.kind, estimated_rows=d.estimated_rows, no_cdc=d.no_cdc) for d in found]


@router.post("/guide/match")
def match(daemon: ThisDaemon, query: PatternQuery) -> list[str]:
    return drafting.matches(query.pattern, _datasets(daemon, query.connection))


@router.post("/guide/preview")
def preview(daemon: ThisDaemon, draft: OnboardingDraft) -> Preview:
    return drafting.preview_draft(draft, _datasets(daemon, draft.connection), daemon.project.lake)


@router.post("/onboardings", status_code=201)
def finish(daemon: ThisDaemon, draft: OnboardingDraft) -> AddedOnboarding:
    """Check that the source is ready, add the onboarding to the project file, and start it."""
    with daemon.lock:
        content, variable = add_onboarding(daemon.path, draft, daemon.check)
        daemon.adopt(content)
    return AddedOnboarding(file=str(daemon.path), variable=variable)


def _datasets(daemon: Daemon, connection: ConnectionChoice) -> Sequence[Dataset]:
    url = drafting.url_of(connection, daemon.project.connections)
    return _discover(connection.name, url)


# Matches are shown at each key that is pressed, which must not read the source's catalog each time.
_discover = cached(TTLCache(maxsize=4, ttl=600), key=lambda _, url: url, lock=threading.Lock())(drafting.discover)

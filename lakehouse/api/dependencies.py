"""What FastAPI hands to the routes, and the refusals that any of them may answer with."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from connectors.errors import Problem
from lakehouse.daemon.daemon import Daemon
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.selection import SelectedDataset

REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The request cannot be read.",
        401: "The token is missing or wrong.",
        403: "The request came from another web page.",
        404: "There is no such thing.",
        409: "It cannot be done as things are. The remedy says what to change.",
        422: "The request does not fit its schema.",
    }.items()
}


def _daemon(request: Request) -> Daemon:
    daemon: Daemon = request.app.state.daemon
    return daemon


ThisDaemon = Annotated[Daemon, Depends(_daemon)]


def _dataset(daemon: ThisDaemon, table: str) -> tuple[Onboarding, SelectedDataset]:
    """`table` is the dataset's current table, which unlike its name is unique and safe in a path."""
    for onboarding, selection in daemon.monitor.selections():
        for selected in selection.datasets.values():
            if selected.target == table:
                return onboarding, selected
    raise HTTPException(404, "No dataset has that table.")


OneDataset = Annotated[tuple[Onboarding, SelectedDataset], Depends(_dataset)]

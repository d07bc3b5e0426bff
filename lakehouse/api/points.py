"""The point at which another engine can read an onboarding's tables together."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query

from connectors.errors import LakehouseError
from lakehouse.api.access import REFUSALS, ThisDaemon, require_reader
from lakehouse.status.model import PointStatus
from lakehouse.status.points import point_status
from tasks.landing_zone.points import Points
from tasks.onboarding.reports import points_for_readers
from tasks.selection.names import CHANGES, HISTORY

router = APIRouter(dependencies=[Depends(require_reader)], responses=REFUSALS, tags=["status"])


@router.get("/api/v1/point")
def point(
    daemon: ThisDaemon,
    onboarding: Annotated[
        str | None, Query(description="Needed if the project has several, and no table is named.")
    ] = None,
    table: Annotated[list[str] | None, Query(description="Only these, so that no other holds it back.")] = None,
) -> PointStatus:
    """The newest state of the source that the tables have all reached, as the id of each one's snapshot."""
    targets = {each.lower().removesuffix(HISTORY).removesuffix(CHANGES) for each in table or ()}
    chosen = [
        (owner, datasets)
        for owner, selection in daemon.monitor.selections()
        if onboarding in (None, owner.name)
        and (
            datasets := {
                name: each for name, each in selection.datasets.items() if each.target in targets or not targets
            }
        )
    ]
    if not chosen or targets - {each.target for _, datasets in chosen for each in datasets.values()}:
        raise HTTPException(404, "No dataset has that table." if targets else "No such onboarding has been prepared.")
    if len(chosen) > 1:
        names = ", ".join(owner.name for owner, _ in chosen)
        raise LakehouseError(f"Each onboarding has points of its own: {names}.", "Name one, or tables of only one.")
    [(owner, datasets)] = chosen
    if (found := point_status(owner.name, points_for_readers(owner.zone()) or Points(), datasets)) is None:
        raise LakehouseError(
            f"No point of {owner.name} has any of these tables.",
            "A table is in one once CDC has stored it. Kafka's topics and reloaded datasets never are.",
        )
    return found

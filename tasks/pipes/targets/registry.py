"""Which class serves a target's settings."""

from dataclasses import replace

from connectors.errors import LakehouseError
from tasks.pipes.catalog import find_resource
from tasks.pipes.pipe import PipeEnvironment
from tasks.pipes.settings import TargetSettings
from tasks.pipes.targets.contract import Target, TargetContext


def resolved(env: PipeEnvironment, settings: TargetSettings) -> TargetSettings:
    """For a resource: the settings that wrote it, and any that are given now."""
    if not settings.resource:
        return settings
    known = find_resource(env.store(), settings.resource)
    if known is None or known.target is None:
        cause = f"No export or table of a pipe has the id {settings.resource}."
        raise LakehouseError(cause, "lakehouse catalog lists them.")
    described = {"description": known.description, "tags": known.tags}
    given = settings.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude={"resource"})
    overwriting = {"if_exists": "replace"} if known.kind == "export" else {}
    settings = TargetSettings.model_validate(known.target | described | overwriting | given)
    if settings.connection and settings.connection not in env.connections:
        raise LakehouseError(f"The resource {known.id} is on {settings.connection}.", "Add that connection.")
    return settings


def open_target(context: TargetContext) -> Target:
    env = context.pipe.env
    context = replace(context, settings=resolved(env, context.settings))
    env.require(context.settings.connection, "write")
    kind = context.settings.kind(env.connections)
    if kind == "files":
        from tasks.pipes.targets.files import FileTarget

        return FileTarget(context)
    if kind == "database":
        from tasks.pipes.targets.database import DatabaseTarget

        return DatabaseTarget(context)
    if kind == "delta":
        from tasks.pipes.targets.delta import DeltaTarget

        return DeltaTarget(context)
    from tasks.pipes.targets.iceberg import IcebergTarget

    return IcebergTarget(context)

"""A pipe, with all of the project that it needs."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from connectors.connection import Connection
from connectors.errors import LakehouseError
from connectors.iceberg.settings import LakeSettings
from connectors.object_store.store import ObjectStore
from connectors.sources.contract import Source, SourceContext
from connectors.sources.registry import open_source
from tasks.pipes.settings import PipeSettings
from tasks.privacy.keys import Keyring
from tasks.selection.privacy.policies import bound_policies
from tasks.selection.selection import ColumnPolicy

if TYPE_CHECKING:
    from connectors.folders.folder import Folder


@dataclass(frozen=True)
class PipeEnvironment:
    """What a pipe needs of its project: the lake, the connections and the keys."""

    home: Path
    """The project file's folder."""
    lake: LakeSettings
    connections: Mapping[str, Connection]
    keyring: Keyring
    storing: Mapping[str, str]
    """The onboardings, by their own names and those of their storage tasks."""
    lake_of: Callable[[Path], LakeSettings]
    """Reads another project's file."""

    def store(self) -> ObjectStore:
        """The landing zone, where pipes keep their records."""
        return self.lake.landing_store()

    def folder(self, connection: str | None) -> "Folder":
        from connectors.folders.backends import local_folder, open_folder

        return open_folder(connection, self.connections[connection]) if connection else local_folder(self.home)

    def database(self, connection: str) -> Source:
        return open_source(SourceContext(connection, self.connections[connection].url, "lakehouse_pipe"))

    def require(self, connection: str | None, permission: Literal["write", "delete"]) -> None:
        if connection and permission not in self.connections[connection].allow:
            raise LakehouseError(
                f"The connection {connection} does not allow {permission}.",
                f"If it should, write it as {connection}: {{url: ..., allow: [{permission}]}}.",
            )


@dataclass(frozen=True)
class Pipe:
    """A pipe's name and settings, with its project."""

    name: str
    settings: PipeSettings
    env: PipeEnvironment = field(repr=False)

    @property
    def removes(self) -> bool:
        """Whether it deletes at its source."""
        return self.settings.action != "duplicate"

    @property
    def source_connection(self) -> str | None:
        """For a transfer, whose sources all have the same one."""
        return next(iter(self.settings.sources.values())).connection

    def require_permissions(self) -> None:
        """For a transfer."""
        if self.removes:
            self.env.require(self.source_connection, "delete")
        if self.settings.target:
            self.env.require(self.settings.target.connection, "write")

    def policies(self) -> list[tuple[ColumnPolicy, ...]]:
        """The privacy rules of the pipe itself, and then those of each step. It reads the keys."""
        rules = [self.settings.privacy, *({"": each.privacy or {}} for each in self.settings.steps)]
        return [bound_policies(each, self.env.keyring) for each in rules]

    def privacy_digest(self) -> str:
        """Empty if it protects nothing."""
        rules = sorted(policy.model_dump_json() for some in self.policies() for policy in some)
        return hashlib.sha256("".join(rules).encode()).hexdigest()[:16] if rules else ""

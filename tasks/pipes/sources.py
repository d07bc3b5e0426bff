from contextlib import closing
from functools import partial
from pathlib import Path

from connectors.errors import LakehouseError
from connectors.folders.folder import require_inside
from connectors.iceberg.scan import TableScan
from connectors.sources.files.file_system import FolderFileSystem, ReadContext
from connectors.sources.files.reader import FileReader
from connectors.sql.quoting import quoted
from tasks.pipes.databases import PipeDatabase, tables_of
from tasks.pipes.engine import Engine
from tasks.pipes.lake_sources import LakeSources
from tasks.pipes.pipe import PipeEnvironment
from tasks.pipes.settings import SourceSettings
from tasks.selection.names import HISTORY
from tasks.tables.history import duckdb_history
from tasks.validation.rules import expression


class Sources:
    """Defines a pipe's sources in an engine. What is learnt of a file outlasts the engine's `reset`."""

    def __init__(
        self,
        engine: Engine,
        env: PipeEnvironment,
        lake: LakeSources | None = None,
        *,
        as_text: bool = False,
        has_structs: bool = True,
    ) -> None:
        """With `as_text`, no type is inferred for a CSV's columns. Without `has_structs`, JSON's objects are text.

        Without `lake`, each table of a lake is at a point of its own.
        """
        self._lake = lake
        self._has_structs = has_structs and not as_text
        self._infers = not as_text
        self._engine = engine
        self._env = env
        self._file_system = FolderFileSystem()
        self._readers: dict[str, FileReader] = {}
        engine.connection.register_filesystem(self._file_system)

    def define(self, name: str, settings: SourceSettings) -> None:
        subject = f"The source {name}"
        if settings.file:
            reader = self.reader(name, settings)
            self._engine.define(name, reader.query(self._engine.scanned), subject, reader.estimated_rows)
        elif settings.connection:
            with closing(PipeDatabase(self._env, settings.connection, writes=False)) as database:
                [part] = database.parts(settings, self._engine.variables)
            columns = {column.name: column.type for column in part.schema.columns}
            stream = partial(tables_of, self._env, settings.connection, part)
            self._engine.define_stream(name, columns, stream, subject, part.dataset.estimated_rows)
        else:
            self._define_table(name, settings, subject)

    def reader(self, name: str, settings: SourceSettings) -> FileReader:
        if name not in self._readers:
            assert settings.file
            pattern = require_inside(settings.file) if settings.connection else str(Path(settings.file).expanduser())
            folder = self._env.folder(settings.connection)
            context = ReadContext(settings, self._engine.connection, self._file_system, self._infers, self._has_structs)
            self._readers[name] = FileReader(name, folder, pattern, context)
            self._engine.error_handlers.append(self._readers[name].handle_error)
        return self._readers[name]

    def _define_table(self, name: str, settings: SourceSettings, subject: str) -> None:
        if settings.declared:
            raise LakehouseError(f"{subject} is a table of the lake, which has its types.", "Cast them in a sql step.")
        table = (self._lake or LakeSources(self._env, [settings])).table(settings)
        is_history = (settings.lake_table or "").endswith(HISTORY)
        rows = self._engine.scanned(scan := TableScan(table, table.fields))
        rows = f"({duckdb_history(table, rows)})" if is_history else rows
        where = expression(settings.where) if settings.where else "true"
        columns = ", ".join(map(quoted, settings.columns or ())) or "*"
        self._engine.define(name, f"SELECT {columns} FROM {rows} WHERE {where}", subject, scan.estimated_rows)

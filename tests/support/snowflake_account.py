"""What a Snowflake account does with a mirror's statements, after Snowflake's reference. Views run in DuckDB."""

import json
import re
import zlib
from dataclasses import dataclass

import duckdb
from pyiceberg.table import StaticTable

NAME = r'"(?:[^"]|"")+"'
SCHEMA, OBJECT = rf"{NAME}\.{NAME}", rf"{NAME}\.{NAME}\.{NAME}"
TEXT = r"'(?:[^'\\]|''|\\.)*'"
OPTIONS = rf"(?:\s+\w+ = {TEXT})+"


class SqlError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


@dataclass
class Table:
    options: dict
    iceberg: StaticTable = None
    auto_refresh: str | None = None
    """Its execution state, if it is on."""


def text_of(literal):
    return re.sub(r"''|\\(.)", lambda match: match[1] or "'", literal[1:-1])


def options_in(sql):
    return {key: text_of(value) for key, value in re.findall(rf"(\w+) = ({TEXT})", sql)}


def for_duckdb(sql):
    """DuckDB ignores case. In Snowflake a quoted name must match exactly, and an unquoted one means upper case."""

    def exact(match):
        name = match[0]
        return name if name[0] == "'" or name == name.upper() else f'{name[:-1]}~{zlib.crc32(name.encode())}"'

    return re.sub(f"{TEXT}|{NAME}", exact, sql)


class SnowflakeAccount:
    def __init__(self, catalog, file_properties):
        """`catalog` gives the lake's, for integrations that ask it."""
        self.folds_case = False
        """The reference does not say whether a table's plain columns keep their case, so either must work."""
        self.tables, self.views, self.granted = {}, {}, set()
        self._catalog, self._file_properties = catalog, file_properties
        self._volumes, self._integrations = {}, {}
        self._duckdb = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})

    def run(self, sql):
        """The rows of the answer, which have one column."""
        forms = {
            rf"CREATE EXTERNAL VOLUME IF NOT EXISTS ({NAME})\s+STORAGE_LOCATIONS = \(\(({OPTIONS}"
            rf"(?:\s+CREDENTIALS = \(AWS_KEY_ID = {TEXT} AWS_SECRET_KEY = {TEXT}\){OPTIONS})?)\s+\)\)"
            r"\s+ALLOW_WRITES = FALSE": self._create_volume,
            rf"CREATE CATALOG INTEGRATION IF NOT EXISTS ({NAME})\s+CATALOG_SOURCE = (\w+)\s+TABLE_FORMAT = ICEBERG"
            r"(.*)\s+ENABLED = TRUE": self._create_integration,
            rf"CREATE DATABASE IF NOT EXISTS ({NAME})": lambda name: self._sql(
                f"ATTACH IF NOT EXISTS ':memory:' AS {name}"
            ),
            rf"GRANT USAGE(?:, CREATE SCHEMA)? ON [A-Z ]+ ({NAME}) TO ROLE {NAME}": self.granted.add,
            rf"CREATE SCHEMA IF NOT EXISTS {SCHEMA}": lambda: self._sql(sql),
            rf"CREATE OR REPLACE ICEBERG TABLE ({OBJECT})({OPTIONS})": self._create_table,
            rf"ALTER ICEBERG TABLE ({OBJECT}) REFRESH(?: ({TEXT}))?": self._refresh,
            rf"ALTER ICEBERG TABLE ({OBJECT}) SET AUTO_REFRESH = (TRUE|FALSE)": self._set_auto_refresh,
            rf"SELECT SYSTEM\$AUTO_REFRESH_STATUS\(({TEXT})\)": self._auto_refresh_status,
            rf"DESCRIBE ICEBERG TABLE ({OBJECT})": lambda name: self._columns(self._table(name)),
            rf"CREATE OR REPLACE VIEW ({OBJECT}) COPY GRANTS AS\s(.*)": self._create_view,
            rf"DROP VIEW IF EXISTS ({OBJECT})": self._drop_view,
        }
        for form, do in forms.items():
            if match := re.fullmatch(form, sql, re.DOTALL):
                return do(*match.groups()) or ["Statement executed successfully."]
        raise SqlError(1003, "SQL compilation error:\nsyntax error")

    def select(self, columns, view, rest="ORDER BY ALL"):
        """Query a view, reading its table's files now, by the metadata file that Snowflake has."""
        name = self.views[".".join(f'"{part}"' for part in view.upper().split("."))]
        iceberg = StaticTable.from_metadata(self.tables[name].iceberg.metadata_location, self._file_properties)
        self._fill(name, iceberg.scan().to_arrow())
        return self._duckdb.execute(for_duckdb(f"SELECT {columns} FROM {view} {rest}")).fetchall()

    def poll(self):
        """One round of auto-refresh. It misses a new schema, and stops where a snapshot on the way has expired."""
        for table in self.tables.values():
            if table.auto_refresh == "RUNNING":
                latest = self._find(table.options)
                at = latest.current_snapshot()
                while at and at.snapshot_id != table.iceberg.metadata.current_snapshot_id:
                    at = latest.snapshot_by_id(at.parent_snapshot_id)
                if at is None:
                    table.auto_refresh = "STOPPED"
                elif latest.schema() == table.iceberg.schema():
                    table.iceberg = latest

    def close(self):
        self._duckdb.close()

    def _create_volume(self, name, location):
        self._volumes[name] = options_in(location)["STORAGE_BASE_URL"].replace("s3compat://", "s3://")

    def _create_integration(self, name, source, rest):
        needed = {
            "OBJECT_STORE": [],
            "GLUE": ["GLUE_AWS_ROLE_ARN = '", "GLUE_CATALOG_ID = '"],
            "ICEBERG_REST": ["REST_CONFIG = (CATALOG_URI = '", "REST_AUTHENTICATION = (TYPE = "],
        }[source]
        if not all(each in rest for each in needed):
            raise SqlError(2029, "Missing option(s)")
        self._integrations[name] = source

    def _create_table(self, name, options):
        table = Table(options_in(options))
        for used in filter(None, (table.options["CATALOG"], table.options.get("EXTERNAL_VOLUME"))):
            if used not in self.granted or used not in self._volumes | self._integrations:
                raise SqlError(2003, f"SQL compilation error:\n{used} does not exist or not authorized.")
        table.iceberg = self._find(table.options)
        self._fill(name, table.iceberg.schema().as_arrow().empty_table(), table)
        self.tables[name] = table

    def _find(self, options):
        if (self._integrations[options["CATALOG"]] == "OBJECT_STORE") != ("METADATA_FILE_PATH" in options):
            raise SqlError(1008, "A metadata path is for an object store's integration, which needs one.")
        if "METADATA_FILE_PATH" not in options:
            return self._catalog().load_table((options["CATALOG_NAMESPACE"], options["CATALOG_TABLE_NAME"]))
        path = options["METADATA_FILE_PATH"]
        if path.startswith("/") or "://" in path:
            raise SqlError(1008, "The metadata path must be relative to the external volume.")
        return StaticTable.from_metadata(self._volumes[options["EXTERNAL_VOLUME"]] + path, self._file_properties)

    def _refresh(self, name, path):
        table = self._table(name)
        if table.auto_refresh:
            raise SqlError(1008, "Turn off auto-refresh before a manual refresh.")
        options = {key: value for key, value in table.options.items() if key != "METADATA_FILE_PATH"}
        latest = self._find(options | ({"METADATA_FILE_PATH": text_of(path)} if path else {}))
        if latest.metadata.table_uuid != table.iceberg.metadata.table_uuid:
            raise SqlError(1008, "The table's UUID does not match.")
        table.iceberg = latest
        self._fill(name, latest.schema().as_arrow().empty_table())

    def _set_auto_refresh(self, name, value):
        table = self._table(name)
        if self._integrations[table.options["CATALOG"]] == "OBJECT_STORE":
            raise SqlError(1008, "Iceberg files in object storage have no auto-refresh.")
        table.auto_refresh = "RUNNING" if value == "TRUE" else None

    def _auto_refresh_status(self, name):
        table = self._table(text_of(name))
        status = {"executionState": table.auto_refresh, "currentSnapshotId": table.iceberg.metadata.current_snapshot_id}
        stalled = {"invalidExecutionStateReason": "Access denied"} if table.auto_refresh == "STALLED" else {}
        return [json.dumps(status | stalled)]

    def _create_view(self, name, query):
        self._sql(f"CREATE OR REPLACE VIEW {name} AS {query}")
        self.views[name] = re.search(rf"\nFROM ({OBJECT})", query)[1]

    def _drop_view(self, name):
        self._sql(f"DROP VIEW IF EXISTS {name}")
        self.views.pop(name, None)

    def _table(self, name):
        if name not in self.tables:
            raise SqlError(2003, f"SQL compilation error:\nTable {name} does not exist or not authorized.")
        return self.tables[name]

    def _columns(self, table):
        names = [field.name for field in table.iceberg.schema().fields]
        return [name.upper() if self.folds_case and re.fullmatch("[a-z0-9_]+", name) else name for name in names]

    def _fill(self, name, rows, table=None):
        columns = ['"' + each.replace('"', '""') + '"' for each in self._columns(table or self.tables[name])]
        self._duckdb.register("given", rows.rename_columns([f"c{at}" for at in range(len(columns))]))
        listed = ", ".join(f"c{at} AS {column}" for at, column in enumerate(columns))
        self._sql(f"CREATE OR REPLACE TABLE {name} AS SELECT {listed} FROM given")

    def _sql(self, sql):
        try:
            self._duckdb.execute(for_duckdb(sql))
        except duckdb.Error as error:
            raise SqlError(
                2043 if "does not exist" in str(error) else 904, f"SQL compilation error:\n{error}"
            ) from None

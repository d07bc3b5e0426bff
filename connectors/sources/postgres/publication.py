"""The publication: ours, kept equal to the datasets that we capture, or one that a DBA keeps."""

from collections.abc import Sequence

from connectors.errors import LakehouseError
from connectors.sources.contract import Dataset
from connectors.sources.postgres.catalog import AS_VERSION, PostgresCatalog, Publication
from connectors.sources.postgres.connection import PostgresServer
from connectors.sources.postgres.datasets import sql_name
from connectors.sources.postgres.generated import PUBLISHES_STORED
from connectors.sources.postgres.relations import PgRelation
from connectors.sql.quoting import literal, quoted

_GENERATED = "publish_generated_columns = stored"


class _Publication:
    def __init__(self, catalog: PostgresCatalog) -> None:
        self.name = catalog.publication_name
        self._server = catalog.server
        self._catalog = catalog

    def _options(self) -> str:
        has_generated = self._catalog.contents().server_version >= PUBLISHES_STORED
        return f"WITH (publish_via_partition_root = true{f', {_GENERATED}' if has_generated else ''})"


class OwnPublication(_Publication):
    """The publication that we create, and keep equal to the datasets that we capture."""

    def check(self, datasets: Sequence[Dataset]) -> None:
        contents = self._catalog.contents()
        members = contents.publication.members if contents.publication else {}
        tables = contents.relations_of(datasets)
        foreign = [table for table in tables if not table.owned and table.oid not in members]
        [(may_create, database)] = self._server.ask(
            "SELECT has_database_privilege(current_database(), 'CREATE'), current_database()"
        )
        if foreign:
            raise self._not_allowed(f"does not own {sql_name(foreign[0])}", tables)
        if contents.publication is None and not may_create:
            grant = f"Run GRANT CREATE ON DATABASE {quoted(database)} TO {self._server.role()}; or"
            raise self._not_allowed("may not create a publication", tables, grant)

    def capture(self, datasets: Sequence[Dataset]) -> dict[str, LakehouseError]:
        contents = self._catalog.contents()
        if contents.publication is None:
            self._server.run(f"CREATE PUBLICATION {quoted(self.name)} {self._options()}", "create a publication")
        elif contents.server_version >= PUBLISHES_STORED and not contents.publication.has_generated:
            self._publish_generated(contents.publication)
        members = contents.publication.members if contents.publication else {}
        wanted = {dataset.detail["oid"]: dataset.name for dataset in datasets}
        failures = {}
        relations = [member for root in contents.relations for member in root.family()]
        # Dropping comes first: until then, a table that lost its identity refuses updates.
        for table in sorted(relations, key=lambda table: table.oid in wanted):
            if (table.oid in wanted) == (table.oid in members):
                continue
            verb = "ADD" if table.oid in wanted else "DROP"
            statement = f"ALTER PUBLICATION {quoted(self.name)} {verb} TABLE ONLY {sql_name(table)}"
            try:
                if verb == "ADD" and not table.owned:
                    raise self._not_allowed(f"does not own {sql_name(table)}", [table])
                self._server.run(statement, f"{'publish' if verb == 'ADD' else 'unpublish'} {sql_name(table)}")
            except LakehouseError as error:
                failures[wanted.get(table.oid, sql_name(table))] = error
        return failures

    def remove(self) -> list[str]:
        return drop_publication(self._server, self.name)

    def _publish_generated(self, publication: Publication) -> None:
        """For one that an earlier release or server made. Without its ownership, we go on computing those columns."""
        name = quoted(self.name)
        with self._server.transaction("publish generated columns") as connection:
            query = "SELECT 1 FROM pg_publication WHERE oid = %s AND pg_has_role(pubowner, 'USAGE')"
            if connection.execute(query, [publication.oid]).fetchone():
                comment = f"COMMENT ON PUBLICATION {name} IS {literal(AS_VERSION + publication.version)}"
                connection.execute(f"ALTER PUBLICATION {name} SET ({_GENERATED}); {comment}".encode())

    def _not_allowed(self, lack: str, tables: Sequence[PgRelation], grant: str = "") -> LakehouseError:
        names = ", ".join(f"ONLY {sql_name(table)}" for table in tables)
        return LakehouseError(
            f"{self._server.name} cannot publish changes: the role {self._server.role()} {lack}.",
            f"{grant or 'Connect as the owner of the tables, or'} have a DBA run\n"
            f"  CREATE PUBLICATION lakehouse FOR TABLE {names} {self._options()};\n"
            "and set publication: lakehouse in the onboarding.",
        )


class GivenPublication(_Publication):
    """A publication that a DBA keeps. We check it, and never alter it."""

    def check(self, datasets: Sequence[Dataset]) -> None:
        if failures := list(self.capture(datasets).values()):
            raise LakehouseError(
                "\n".join(failure.cause for failure in failures),
                "\n".join(failure.remedy for failure in failures),
            )

    def capture(self, datasets: Sequence[Dataset]) -> dict[str, LakehouseError]:
        contents = self._catalog.contents()
        tables = contents.relations_of(datasets)
        publication, name = contents.publication, quoted(self.name)
        if publication is None:
            names = ", ".join(f"ONLY {sql_name(table)}" for table in tables)
            raise LakehouseError(
                f"{self._server.name} has no publication {name}.",
                f"Have a DBA run CREATE PUBLICATION {name} FOR TABLE {names} {self._options()};",
            )
        if not publication.all_operations:
            raise LakehouseError(
                f"The publication {name} on {self._server.name} leaves out some kinds of change.",
                f"Run ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate');",
            )
        names_by_oid = {dataset.detail["oid"]: dataset.name for dataset in datasets}
        faults = {names_by_oid[table.oid]: self._fault(publication, table) for table in tables}
        return {dataset: fault for dataset, fault in faults.items() if fault}

    def remove(self) -> list[str]:
        return []

    def _fault(self, publication: Publication, table: PgRelation) -> LakehouseError | None:
        alter, target = f"ALTER PUBLICATION {quoted(self.name)}", f"TABLE ONLY {sql_name(table)}"
        if not (publication.all_tables or table.oid in publication.members):
            return LakehouseError(
                f"{sql_name(table)} is not in the publication {quoted(self.name)}.",
                f"Run {alter} ADD {target};",
            )
        if any(member.oid in publication.filtered for member in table.family()):
            return LakehouseError(
                f"The publication {quoted(self.name)} has only some rows or columns of {sql_name(table)}.",
                f"Run {alter} DROP {target}; {alter} ADD {target};",
            )
        return None


def drop_publication(server: PostgresServer, name: str) -> list[str]:
    if not server.ask("SELECT 1 FROM pg_publication WHERE pubname = %s", [name]):
        return []
    server.run(f"DROP PUBLICATION {quoted(name)}", "drop the publication")
    return [f"publication {name}"]

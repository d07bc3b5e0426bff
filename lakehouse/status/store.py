import hashlib
import os
import socket
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from connectors.errors import LakehouseError, redact
from connectors.logs import logger

FORMAT = 1
_Result = TypeVar("_Result")
_metadata = sa.MetaData()


def _table(name: str, **columns: type[Any]) -> sa.Table:
    key = sa.Column("id", sa.Text, primary_key=True)
    when = sa.Column("time", sa.Double, nullable=False, index=True)
    return sa.Table(f"lakehouse_{name}", _metadata, key, when, *(sa.Column(*each) for each in columns.items()))


_DOCUMENTS = _table("documents", content=sa.Text)
_EVENTS = _table("events", onboarding=sa.Text, dataset=sa.Text, text=sa.Text)
_RUNS = _table("runs", task=sa.Text, host=sa.Text, pid=sa.Integer, ended=sa.Double, error=sa.Text)
_SAMPLES = _table("samples", onboarding=sa.Text, lag=sa.Double, rows_per_second=sa.Double)
_INCIDENTS = _table("incidents", onboarding=sa.Text, dataset=sa.Text, text=sa.Text)
_DAYS_KEPT = {_SAMPLES: 2, _EVENTS: 90, _RUNS: 90}

Row = Mapping[Any, Any]


class StatusStore:
    """The SQL database of events, runs, samples, open incidents and the last status that a daemon saw.

    Losing it loses no data, so a failed call sets `fault` and raises nothing.
    """

    def __init__(self, url: str) -> None:
        self._url = sa.make_url(url)
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        # Only the one in use, since PostgreSQL's is slow to import.
        dialect = import_module(f"sqlalchemy.dialects.{'sqlite' if self._is_sqlite else 'postgresql'}")
        self._insert: Callable[[sa.Table], Any] = dialect.insert
        # A prepared statement would stay on a pooler's connection, for its next client.
        for_psycopg = {"connect_timeout": 3, "prepare_threshold": None}
        options = for_psycopg if self._url.get_driver_name() == "psycopg" else {"timeout": 2}
        # With no pool, a SQLite file that was deleted is simply made again.
        self._engine = sa.create_engine(self._url, poolclass=sa.NullPool, connect_args=options, hide_parameters=True)
        self._is_ready = False
        self.fault: str | None = None
        self.faults = 0
        """How many attempts have failed. After one, the store may have lost what it was told."""

    def save_status(self, content: str) -> None:
        row = {"time": time.time(), "content": content}
        insert = self._insert(_DOCUMENTS).values(id="status", **row)
        self._write(insert.on_conflict_do_update(index_elements=["id"], set_=row))

    def last_status(self) -> Row | None:
        return next(iter(self._select(sa.select(_DOCUMENTS).where(_DOCUMENTS.c.id == "status"))), None)

    def add_events(self, events: Sequence[Row], first_names: Mapping[tuple[str, str], str] = {}) -> bool:
        """An event that is already there, perhaps from another machine, is not added again.

        `first_names` are those of renamed datasets, by onboarding and present name.
        """

        def id_of(event: Row) -> str:
            first = first_names.get((event.get("onboarding", ""), event.get("dataset", "")))
            fields = {**event, "dataset": first} if first else event
            return hashlib.sha256(repr(sorted(fields.items())).encode()).hexdigest()[:24]

        rows = [{"id": id_of(each), **each} for each in events]
        return not rows or self._write(self._insert(_EVENTS).on_conflict_do_nothing(), rows)

    def events(self, limit: int, onboarding: str | None = None, names: Sequence[str] = ()) -> list[Row]:
        """Newest first. Those of a dataset, under any of its `names`, include those of its whole onboarding."""
        query = sa.select(_EVENTS).order_by(_EVENTS.c.time.desc()).limit(limit)
        if onboarding:
            query = query.where(_EVENTS.c.onboarding == onboarding)
        if names:
            query = query.where(sa.or_(_EVENTS.c.dataset.in_(names), _EVENTS.c.dataset.is_(None)))
        return self._select(query)

    def start_run(self, task: str) -> str:
        run = uuid.uuid4().hex
        host = socket.gethostname()
        self._write(sa.insert(_RUNS).values(id=run, time=time.time(), task=task, host=host, pid=os.getpid()))
        return run

    def end_run(self, run: str, error: str | None) -> None:
        self._write(sa.update(_RUNS).where(_RUNS.c.id == run).values(ended=time.time(), error=error))

    def runs(self, limit: int) -> list[Row]:
        return self._select(sa.select(_RUNS).order_by(_RUNS.c.time.desc()).limit(limit))

    def add_samples(self, samples: Sequence[Row]) -> None:
        rows = [{"id": uuid.uuid4().hex, **each} for each in samples]
        if rows:
            self._write(sa.insert(_SAMPLES), rows)

    def first_sample_time(self, since: float) -> float | None:
        query = sa.select(sa.func.min(_SAMPLES.c.time)).where(_SAMPLES.c.time >= since)
        return self._do(lambda connection: connection.scalar(query), None)

    def samples(self, since: float, step: float) -> list[Row]:
        """For each onboarding and each `step` seconds: the greatest lag, and the mean rate."""
        columns = _SAMPLES.c
        bucket = sa.cast(columns.time / step, sa.BigInteger).label("bucket")
        figures = (sa.func.max(columns.time), sa.func.max(columns.lag), sa.func.avg(columns.rows_per_second))
        labelled = (each.label(name) for each, name in zip(figures, ("time", "lag", "rows_per_second"), strict=True))
        query = sa.select(columns.onboarding, bucket, *labelled).where(columns.time >= since)
        return self._select(query.group_by(columns.onboarding, "bucket").order_by("bucket"))

    def incidents(self) -> list[Row]:
        """The open ones, each with what to say when it ends."""
        return self._select(sa.select(_INCIDENTS))

    def open_incident(self, key: str, recovery: Row) -> bool:
        """False if another daemon got there first, and so announces it."""
        insert = self._insert(_INCIDENTS).values(id=key, time=time.time(), **recovery)
        query = insert.on_conflict_do_nothing().returning(_INCIDENTS.c.id)
        return self._do(lambda connection: bool(connection.execute(query).all()), True)

    def close_incident(self, key: str) -> bool:
        query = sa.delete(_INCIDENTS).where(_INCIDENTS.c.id == key)
        return self._do(lambda connection: connection.execute(query).rowcount > 0, True)

    def forget_old(self) -> None:
        def delete(connection: sa.Connection) -> None:
            for table, days in _DAYS_KEPT.items():
                connection.execute(sa.delete(table).where(table.c.time < time.time() - days * 86_400))

        self._do(delete, None)

    def _write(self, statement: sa.Executable, rows: Sequence[Row] | None = None) -> bool:
        """False if it failed."""
        return self._do(lambda connection: connection.execute(statement, rows) is not None, False)

    def _select(self, query: Any) -> list[Row]:
        return self._do(lambda connection: list(connection.execute(query).mappings()), [])

    def _do(self, work: Callable[[sa.Connection], _Result], otherwise: _Result) -> _Result:
        # The second attempt makes the tables again, if the store was lost.
        for _ in range(2):
            try:
                self._make_ready()
                with self._engine.begin() as connection:
                    result = work(connection)
            except (sa.exc.SQLAlchemyError, OSError, LakehouseError) as error:
                self.faults += 1
                self._is_ready, fault = False, redact(str(getattr(error, "orig", error))).partition("\n")[0]
            else:
                self.fault = None
                return result
        if fault != self.fault:
            logger.warning(f"The status store cannot be used: {fault}", remedy="No data depends on it.")
        self.fault = fault
        return otherwise

    def _make_ready(self) -> None:
        if self._is_ready:
            return
        if self._is_sqlite and self._url.database:
            Path(self._url.database).parent.mkdir(parents=True, exist_ok=True)
        with self._engine.begin() as connection:
            _DOCUMENTS.create(connection, checkfirst=True)
            own = self._insert(_DOCUMENTS).values(id="format", time=time.time(), content=str(FORMAT))
            connection.execute(own.on_conflict_do_nothing())
            found = connection.scalar(sa.select(_DOCUMENTS.c.content).where(_DOCUMENTS.c.id == "format"))
            if int(found) > FORMAT:
                raise LakehouseError(f"it is in format {found}, and this lakehouse knows only up to {FORMAT}.")
            _metadata.create_all(connection)
        self._is_ready = True

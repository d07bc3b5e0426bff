"""The source's datasets, described again only when they may have changed."""

import threading
import time
from collections.abc import Sequence

from connectors.sources.contract import Dataset
from connectors.sources.sql.database import Database

MAX_AGE_SECONDS = 300.0
"""For a database with no cheap sign of change: reflecting one costs several queries for each table."""


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._datasets: list[Dataset] = []
        self._fingerprint: object = None
        self._expires = 0.0

    def datasets(self) -> Sequence[Dataset]:
        """The same list for as long as nothing changes."""
        with self._lock:
            is_fresh = time.monotonic() < self._expires
            if is_fresh and self._fingerprint is None:
                return self._datasets
            flavour = self._database.flavour
            with self._database.transaction("read its catalog") as connection:
                # First, so that a change made while we describe is noticed next time.
                fingerprint = flavour.fingerprint(connection)
                if is_fresh and fingerprint == self._fingerprint:
                    return self._datasets
                found = sorted((each.dataset() for each in flavour.relations(connection)), key=lambda each: each.name)
            if found != self._datasets:
                self._datasets = found
            self._fingerprint, self._expires = fingerprint, time.monotonic() + MAX_AGE_SECONDS
            return self._datasets

    def expire(self) -> None:
        with self._lock:
            self._expires = 0.0

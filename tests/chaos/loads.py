"""Loads in tiny chunks throughout the run, so that faults fall in the middle of them.

accounts  in both databases, is reloaded again and again. Its history must still equal its audit.
racedN    is new, in each database by turns, and so has a first load. Some of its transactions commit late.
"""

import random
from collections import Counter

from tests.chaos import invariants
from tests.support.raced_tables import RacedTable, Writers

SETTINGS = {"chunk_size": "12kB", "load_rate": "60kB/s", "new_tables": "add"}


class Loads:
    def __init__(self, pipeline, dbs, seed):
        """`dbs` has each onboarding's database."""
        self._dbs, self._rng = dbs, random.Random(f"{seed}/loads")
        self._zones = {each.name: each.zone() for each in pipeline.project.onboardings if each.name in dbs}
        self._logs = [zone.log("cdc") for zone in self._zones.values()]
        self._writers = {name: Writers(db) for name, db in dbs.items()}
        self._tables, self._seen = [], set()
        self.faults_during = Counter()

    @property
    def count(self):
        """Of the loads that a fault fell in."""
        return len(self._seen)

    def add_table(self):
        self.release()
        name = list(self._dbs)[len(self._tables) % len(self._dbs)]
        self._tables.append((name, RacedTable(self._dbs[name], f"raced{len(self._tables)}", self._rng)))

    def request_reload(self, onboarding, table):
        """Unless one is under way."""
        zone, dataset = self._zones[onboarding], f"{self._dbs[onboarding].schema}.{table}"
        state = self._states().get(dataset)
        if state and not state.load_request and all(each.dataset != dataset for each in zone.requests().values()):
            zone.request(dataset, "a test asked")

    def keep_busy(self, rng):
        onboarding, table = self._tables[-1]
        self.request_reload("shop", "accounts")
        if rng.random() < 0.3:
            self.request_reload(*rng.choice([("store", "accounts"), (onboarding, table.name)]))

    def under_way(self):
        """By id, the kinds of the loads that have some chunks on record, and have not ended."""
        begun = (each for each in self._states().values() if each.read and each.read.chunks)
        return {each.read.id: "a reload" if each.loaded_at else "a first load" for each in begun}

    def count_fault(self, under_way):
        self._seen.update(under_way)
        self.faults_during.update({*under_way.values(), "any load"} if under_way else ())

    def write(self):
        if not self._tables or self._rng.random() < 0.5:
            return
        name, table = self._tables[-1]
        writers = self._writers[name]
        writers.commit(table.statement())
        if self._rng.random() < 0.15:
            writers.release() if writers.is_holding else writers.hold(f"{table.last_word()}; {table.statement()}")

    def release(self):
        for writers in self._writers.values():
            writers.release()

    def close(self):
        for writers in self._writers.values():
            writers.close()

    def check(self, pipeline):
        """The latest table, and the one before, whose last reload may have ended since it was checked."""
        for name, table in self._tables[-2:]:
            namespace = f"{name}_{self._dbs[name].schema}"
            table.check(pipeline, namespace)
            invariants.assert_history_leads_to_current(pipeline, f"{namespace}.{table.name}")

    def assert_all_ended(self, _):
        assert not [name for name, state in self._states().items() if state.load_request and not state.gone]
        assert not any(zone.requests() for zone in self._zones.values())

    def _states(self):
        return {name: state for log in self._logs for name, state in log.refresh().states.items()}

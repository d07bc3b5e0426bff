"""Waiting until the lake has all that a read of the source can have seen."""

import time
from typing import Any

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from tasks.landing_zone.records import START, ApplyPosition, Cascaded, Loaded, ReadEnded, Step
from tasks.landing_zone.waiting import Waiter
from tasks.landing_zone.window import steps_since
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import commit_interval_of, read_report
from tasks.selection.selection import Method, SelectedDataset
from tasks.tables.target_table import TargetTable, owner_of
from tasks.verify.findings import Finding

_DEEPEST_CASCADE = 15
"""InnoDB refuses one that goes through more tables."""


class UnprovedError(LakehouseError):
    """The lake could not be compared with the source at one point."""


class LakeSide:
    """One method's tables, and the two tasks that write them."""

    def __init__(self, onboarding: Onboarding, method: Method, wait: float, *, in_daemon: bool) -> None:
        self.onboarding, self.method, self.wait = onboarding, method, wait
        self.zone = onboarding.zone()
        self.log = self.zone.log(method)
        self.is_live = False
        self.waits_for: str | None = None
        """A stopped task, for which what looks like a difference may be waiting."""
        self._lake = Lake(onboarding.lake)
        self._in_daemon = in_daemon
        self._landing, self._storage = Task(onboarding, method, "landing"), Task(onboarding, method, "storage")
        self._waiter = Waiter(self.zone)

    def look_at_tasks(self) -> None:
        stopped = self._stopped_tasks()
        self.is_live = not stopped
        # With no daemon, as after `run --once`, nothing is on its way to the lake, so every difference counts.
        self.waits_for = stopped[0] if stopped and (self._in_daemon or len(stopped) == 1) else None

    def finding(self, selected: SelectedDataset, **outcome: Any) -> Finding:
        return Finding(onboarding=self.onboarding.name, dataset=selected.name, is_live=self.is_live, **outcome)

    def table(self, selected: SelectedDataset, suffix: str = "") -> TargetTable | None:
        return TargetTable.find(self._lake, selected.target + suffix, owner_of(self.onboarding.name, selected.name))

    def caught_up_table(self, selected: SelectedDataset, position: int | None) -> TargetTable:
        """The current table, once it has everything that had committed before `position`, and what that cascaded to."""
        if not self.is_live:
            if (table := self.table(selected)) and table.is_loaded:
                return table
            raise LakehouseError(f"{selected.source_name} is not in the lake yet.", "Run lakehouse run.")
        parents, has_cycle = self._cascading_to(selected.name)
        # In a cycle, a cascade comes back to a table that had caught up. Each round takes it a table further.
        for _ in range(_DEEPEST_CASCADE if has_cycle else 1):
            before = START[0], self.log.refresh().number
            for other in parents:
                self._await(other, position)
            table = self._await(selected, position)
            if not (has_cycle and any(self._awaits_a_read(each.name, before) for each in (*parents, selected))):
                break
        assert table
        return table

    def pause(self, name: str, deadline: float, record: int = 0) -> None:
        """Between two looks at a dataset that is catching up, perhaps to a CDC record that has landed."""
        if stopped := self._stopped_tasks():
            raise UnprovedError(
                f"{stopped[0]} stopped before {name} had caught up.", f"Start {stopped[0]}, and verify again."
            )
        overdue = time.monotonic() - deadline
        if overdue > 0 and not (record and overdue < self._budgeted_wait()):
            raise UnprovedError(
                f"{name} did not catch up with the source within {self.wait:.0f} seconds.",
                "See lakehouse status for the reason, or allow more time with --wait.",
            )
        # A daemon's own verifications are in no hurry, and a cut for each dataset would undo the commit budget.
        self._waiter.remind(0 if self._in_daemon else record)
        time.sleep(0.1)

    def _budgeted_wait(self) -> float:
        """What the commit budget adds to a wait."""
        interval = commit_interval_of(self.onboarding, read_report(self.zone, self._storage))
        return interval - self.onboarding.settings.record_interval

    def _await(self, selected: SelectedDataset, position: int | None) -> TargetTable:
        goal, deadline = None, time.monotonic() + self.wait
        while True:
            if goal := goal or self._last_step(selected.name, position):
                # The note first: the table that is opened after it has at least what it tells of.
                passed, table = self.zone.progress_note(selected.name).through, self.table(selected)
                if table and table.is_loaded and (reached := max(table.declared.place, passed)) >= goal:
                    if not self._awaits_a_read(selected.name, reached):
                        return table
                    goal = None
            self.pause(selected.source_name, deadline, goal[1] if goal and self.method == "cdc" else 0)

    def _last_step(self, name: str, position: int | None) -> ApplyPosition | None:
        """None until landing has recorded all before `position`, and has answered every request."""
        is_asked = self._is_asked(name)
        reported = read_report(self.zone, self._landing).position if position else None
        state = self.log.refresh()
        dataset, landed = state.states.get(name), max(state.position or 0, reported or 0)
        is_landed = dataset and not dataset.load_request and not dataset.settles_at and landed >= (position or 0)
        return state.heads.get(name) if is_landed and not is_asked else None

    def _awaits_a_read(self, name: str, reached: ApplyPosition) -> bool:
        """Storage asks for one when it finds a row that changed outside the log."""
        if self.method != "cdc":
            return False
        # In the order in which a read moves on: from a request, to its dataset's state, to a step.
        is_asked, recorded = self._is_asked(name), self.log.refresh()
        if is_asked or ((state := recorded.states.get(name)) and state.load_request):
            return True
        steps = steps_since(self.log, name, reached[1] + 1, recorded.heads.get(name, START)[1])
        return any(_mends_rows(each.step) for each in steps)

    def _is_asked(self, name: str) -> bool:
        return self.method == "cdc" and any(request.dataset == name for request in self.zone.requests().values())

    def _cascading_to(self, name: str) -> tuple[list[SelectedDataset], bool]:
        """Parents first, since each relays a cascade to the next, and whether some are each other's parents."""
        datasets = self.onboarding.prepared(self.zone).datasets
        states = self.log.refresh().states
        versions = {other: state.schema_version for other, state in states.items() if not state.gone}
        reach = {other: each.dataset.dependants for other, each in versions.items() if each and other in datasets}
        others = [other for other in reach if name in reach[other] and other != name]
        # A parent has more dependants than its child.
        others.sort(key=lambda other: -len({*reach[other]} - {other}))
        has_cycle = any(other in reach.get(below, ()) for other in others for below in reach[other] if below != other)
        return [datasets[other] for other in others], has_cycle

    def _stopped_tasks(self) -> list[str]:
        return [task.name for task in (self._landing, self._storage) if not read_report(self.zone, task).is_running]


def _mends_rows(step: Step) -> bool:
    """Whether it may answer a request that an earlier step led to. A table may relay a cascade to itself."""
    kinds = (Loaded, ReadEnded, Cascaded) if step.cascades_to else (Loaded, ReadEnded)
    return any(isinstance(entry, kinds) for entry in step.entries)

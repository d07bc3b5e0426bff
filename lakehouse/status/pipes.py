import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from lakehouse.config.project import Project
from lakehouse.pipes.instances import noted_instances
from lakehouse.status.model import PipeStatus
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import RunLog
from tasks.pipes.source_rules import recorded_rules
from tasks.selection.selection import Selection


class PipeStatuses:
    """The reader of each pipe's last run and its next. It remembers how far it has listed each run log."""

    def __init__(self) -> None:
        self._logs: Mapping[tuple[str, str], RunLog] = {}

    def fetch(self, project: Project, selections: Sequence[Selection]) -> list[PipeStatus]:
        protected = [each for some in selections for each in some.with_departed.values() if each.privacy.aliases]
        statuses, logs = [], {}
        for entry in project.pipes.values():
            store, own = entry.env.store(), entry.settings if isinstance(entry, Pipe) else entry.shared()
            schedule = own.schedule
            for name in noted_instances(store, entry):
                key = project.lake.landing_location, name
                logs[key] = self._logs.get(key) or RunLog(store, name)
                last = logs[key].latest()
                begun = logs[key].latest_begun() if last and not last.has_begun else last
                due = schedule.next_run(begun.started if begun else None, time.time()) if schedule else None
                rules = recorded_rules(store, name) if protected and last else None
                statuses.append(
                    PipeStatus(
                        name=name,
                        instance_of=entry.name if name != entry.name else None,
                        description=own.description,
                        state=last.state if last else "new",
                        schedule=str(schedule) if schedule else None,
                        next_run=datetime.fromtimestamp(due, UTC) if due else None,
                        summary=str(last) if last and last.state == "done" else "",
                        last_run=last,
                        read_in_clear=rules.read_in_clear(protected) if rules else [],
                    )
                )
        self._logs = logs
        return statuses

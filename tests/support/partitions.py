"""Many partitioned tables in one sync, each with its own DDL, and what that may cost."""

from dataclasses import dataclass

from tests.support.traffic import metered

BULK = 20_000
"""Rows in a partition that nothing happens to. Their keys alone are more than a sync may cost."""


@dataclass(frozen=True)
class Case:
    """A table {t}(k, id, v), whose key is (k, id). Its rows have the ids 1, 2 and so on, and a word of their own."""

    type: str
    partitions: str
    values: list
    """Of k, in SQL."""
    statements: str
    """Each is a transaction of its own."""
    history: str
    """The versions that follow the first load, each an operation and an id, in any order."""
    sent: tuple = ()
    """The ids of the first load's rows that the source sends again."""
    reads: tuple = ()
    """How each read that found anything is put on record."""
    has_bulk: bool = False
    """Whether it has BULK more rows with the last value."""


def check(pipeline, cases, create, series):
    """`create` makes a table of a name, a type and partitions. `series` is SQL for the numbers n from 101 to {}."""
    db = pipeline.db
    for name, case in cases.items():
        create(name, case.type, case.partitions)
        rows = (f"({k}, {at}, '<{name} {at}>')" for at, k in enumerate(case.values, 1))
        db(f"INSERT INTO {name} VALUES {', '.join(rows)}")
        if case.has_bulk:
            db(f"INSERT INTO {name} SELECT {case.values[-1]}, n + 1000000000, 'bulk' FROM {series.format(100 + BULK)}")
    db("CREATE TABLE last_written(id int PRIMARY KEY)")
    with metered(pipeline) as traffic:
        pipeline.sync()
        # To prove that its log goes on, a source sends it again from the last change that was landed.
        db("INSERT INTO last_written VALUES (1)")
        pipeline.sync()
        earlier = len(_reads(pipeline))
        for name, case in cases.items():
            for statement in case.statements.format(t=name).split(";"):
                db(statement)
        sent = traffic.of(pipeline.sync)
    pipeline.assert_equal(*(f"{db.schema}.{name}" for name in cases if name not in ("protected", "retyped")))
    reads, unexpected = _reads(pipeline)[earlier:], {}
    for name, case in cases.items():
        history = sorted(f"{operation}{id_}" for operation, id_ in pipeline.changes(name, "id") if operation != "L")
        again = tuple(at for at in range(1, len(case.values) + 1) if sent.count(f"<{name} {at}>"))
        own = tuple(text for dataset, text in reads if dataset.endswith(f".{name}") and not text.startswith("Read 0"))
        if (history, again, own) != (sorted(case.history.split()), case.sent, case.reads):
            unexpected[name] = history, again, own
    assert not unexpected, str(unexpected)
    assert sent.count("bulk") == 0
    assert sent.count("10000001") == 0
    return sent


def _reads(pipeline):
    log = pipeline.project.onboardings[0].zone().log("cdc")
    records = (log.find(number) for number in range(1, log.refresh().number + 1))
    events = (event for record in records if record for event in record.events if event.text.startswith("Read "))
    return [(event.dataset, event.text.partition(":")[0]) for event in events]

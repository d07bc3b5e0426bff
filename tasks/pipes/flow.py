"""A pipe's steps in the engine, from its sources to the rows that pass and those that don't."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.errors import LakehouseError
from connectors.sql.duck import Columns, arrow_schema
from connectors.sql.quoting import quoted
from connectors.sql.scannable import Scannable
from connectors.types.arrays import whole
from connectors.types.schema import column_named
from tasks.pipes import user_code
from tasks.pipes.engine import Engine, ahead, one_select
from tasks.pipes.exposure import Exposure, Treatment, Value, copied_by, read_by, stand_in
from tasks.pipes.pipe import Pipe
from tasks.pipes.settings import StepSettings
from tasks.pipes.sources import Sources
from tasks.privacy.methods import as_text, protected
from tasks.privacy.rules import Protection, parse_protection
from tasks.selection.column_policies import require_matched
from tasks.selection.matching import best_policy
from tasks.validation.rules import Check, RuleCount, expression


class Flow:
    def __init__(self, pipe: Pipe, scratch: Path | None, *, may_quote: bool = False) -> None:
        """Without `scratch` it is a preview, which writes nothing and works out no more than is asked for."""
        settings = pipe.settings
        kinds = [each.kind for each in settings.steps]
        protected_from = len(kinds) - kinds[::-1].index("privacy") if "privacy" in kinds else 0
        # A join, a sort or a stored step before that would spill clear text.
        spills = scratch is not None and not {"sql", "validate"} & set(kinds[:protected_from])
        self.engine = Engine(settings.memory, scratch if spills else None, settings.variables, may_quote=may_quote)
        self.output = ""
        self.rules: list[RuleCount] = []
        self._pipe = pipe
        self._scratch = scratch
        self._may_quote = may_quote
        has_sql = any(each.sql or each.filter or any(rule.sql for rule in each.checks or ()) for each in settings.steps)
        self._sources = Sources(self.engine, pipe.around, has_structs=has_sql)
        self._guards = dict(zip(settings.named_steps, pipe.policies()[1:], strict=True))
        self._unsplit: list[str] = []
        """The columns of rules whose failing rows are still among the output's."""
        self._failing: list[str] = []
        for name, function in settings.functions.items():
            user_code.offer(self.engine.connection, name, function, pipe.around.home, may_quote=may_quote)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.__exit__()

    def build(self, until: str | None = None) -> None:
        """Afterwards `output` names the rows of that source or step, or of the last."""
        settings = self._pipe.settings
        self.engine.reset()
        self.rules, self._unsplit, self._failing = [], [], []
        for name, source in settings.sources.items():
            if until == name or until not in settings.sources:
                self._sources.define(name, source)
                self.output = name
        for name, step in settings.named_steps.items() if until not in settings.sources else ():
            self._define(name, step, is_shown=name == until)
            self.output = name
            if name == until:
                return

    def protect(self, name: str, rows: str, rules: Mapping[str, Sequence[Protection]]) -> None:
        """Define `name` as the rows, with each column under its rules in turn."""
        columns, keyring = self.engine.columns(rows), self._pipe.around.keyring

        def safe(values: pa.Array, type_: str, own: Sequence[Protection]) -> pa.Array:
            for rule in own:
                values, type_ = protected(as_text(whole(values), type_), type_, rule, keyring), rule.type_for(type_)
            return values

        def stream() -> Iterator[pa.Table]:
            for batch in self.engine.batches(rows):
                yield pa.table({each: safe(batch[each], type_, rules.get(each, ())) for each, type_ in columns.items()})

        types = {
            each: reduce(lambda type_, rule: rule.type_for(type_), rules.get(each, ()), type_)
            for each, type_ in columns.items()
        }
        self.engine.define_stream(name, types, stream, f"The step {name}")
        self.engine.estimate(name, self.engine.size(rows))

    @property
    def protects(self) -> bool:
        return any(policy.protection for policies in self._guards.values() for policy in policies)

    def treatment(self, name: str) -> Treatment:
        """What keeps a source's or step's rows from showing what the pipe protects. Every step must have been built."""
        steps, exposure = self._pipe.settings.named_steps, Exposure()
        for source in self._pipe.settings.sources:
            exposure.read(source, list(self.engine.columns(source)))
        for each, step in steps.items():
            self._trace(exposure, each, step)
        return exposure.treatment(name, self._rules_after(name, name))

    def passing(self) -> Generator[pa.Table, None, None]:
        """The output's rows that pass every rule. Afterwards `rules` has all the counts."""
        batches = ahead(self.engine.batches(self.output))
        if not self._unsplit:
            yield from batches
            return
        assert self._scratch
        columns, path = self.engine.columns(self.output), self._scratch / "failing.parquet"
        failed = dict.fromkeys(self._unsplit, 0)
        with pq.ParquetWriter(path, arrow_schema(columns), compression="lz4", use_dictionary=False) as failing:
            for rows in batches:
                passes = reduce(pc.and_, rows.select(self._unsplit).columns)
                failed = {name: count + len(rows) - pc.sum(rows[name]).as_py() for name, count in failed.items()}
                failing.write_table(rows.filter(pc.invert(passes)))
                yield rows.filter(passes)
        self._count(failed)

        def stream() -> Iterator[pa.Table]:
            with pq.ParquetFile(path) as file:
                yield from (pa.table(each).cast(arrow_schema(columns)) for each in file.iter_batches())

        self.engine.define_stream("lakehouse failing", columns, stream, "invalid")
        self._failing.append("lakehouse failing")

    def failing(self) -> tuple[Columns, Iterator[pa.Table]]:
        """Once `passing` has been read."""
        union = " UNION ALL BY NAME ".join(f"FROM {quoted(name)}" for name in self._failing)
        self.engine.define("lakehouse invalid", union, "invalid")
        return self.engine.columns("lakehouse invalid"), self.engine.batches("lakehouse invalid")

    @property
    def _rule_columns(self) -> list[str]:
        return [each.rule for each in self.rules]

    def _define(self, name: str, step: StepSettings, *, is_shown: bool) -> None:
        engine, subject = self.engine, f"The step {name}"
        rows = self._pipe.settings.input_of(name) or ""
        if step.sql:
            engine.define(name, _query(step.sql, rows, subject), subject)
        elif step.filter:
            engine.define(name, f"FROM {quoted(rows)} WHERE {expression(step.filter)}", subject)
        elif step.privacy:
            require_matched(self._guards[name], list(engine.columns(rows)))
            self.protect(name, rows, {each: [rule] for each, rule in self._rules(name, rows).items()})
        elif step.checks:
            self._validate(name, rows, step.checks, is_shown=is_shown)
        elif step.python:
            self._apply(name, rows, step.python)
        else:
            names = _new_names(step, engine.columns(rows), subject)
            if len({each.casefold() for each in names.values()}) < len(names):
                raise LakehouseError(f"{subject} gives two columns one name.", "Rename both.")
            listed = ", ".join(f"{quoted(old)} AS {quoted(new)}" for old, new in names.items())
            engine.define(name, f"SELECT {listed} FROM {quoted(rows)}", subject)

    def _rules(self, name: str, rows: str) -> dict[str, Protection]:
        """By column, those of a privacy step."""
        return {each: rule for each in self.engine.columns(rows) if (rule := self._rule(name, each))}

    def _rules_after(self, name: str, rows: str) -> dict[str, list[Protection]]:
        """By column: the rules that match its name, in the steps after a source or step."""
        steps = list(self._guards)
        later = steps[steps.index(name) + 1 if name in steps else 0 :]
        rules = {each: [self._rule(step, each) for step in later] for each in self.engine.columns(rows)}
        return {each: [*filter(None, own)] for each, own in rules.items() if any(own)}

    def _rule(self, step: str, column: str) -> Protection | None:
        policy = None if column in self._rule_columns else best_policy(self._guards[step], column)
        return parse_protection(policy.protection) if policy else None

    def _trace(self, exposure: Exposure, name: str, step: StepSettings) -> None:
        rows, columns = self._pipe.settings.input_of(name) or "", self.engine.columns(name)
        if step.sql:
            copied = copied_by(step.sql, exposure.columns | ({"previous": exposure.columns[rows]} if rows else {}))
            exposure.derived(name, self._read_for(_query(step.sql, rows, name), columns, exposure))
            exposure.columns[name] |= {each: copied[each.lower()] for each in columns if each.lower() in copied}
        elif step.python:
            exposure.derived(name, {each: list(exposure.columns[rows].values()) for each in columns})
        elif step.privacy:
            exposure.protected(name, rows, self._rules(name, rows))
        else:
            names = {new: old for old, new in _new_names(step, self.engine.columns(rows), name).items()}
            exposure.passed_on(name, rows, names, [each for each in columns if each not in names])

    def _read_for(self, query: str, columns: Columns, exposure: Exposure) -> dict[str, list[Value] | None]:
        """DuckDB plans each column alone, over stand-ins for the earlier rows, and leaves out what is not needed."""
        values: list[Value] = []
        named = []
        for rows, own in exposure.columns.items():
            types, places = self.engine.types(rows), dict(enumerate(own, len(values)))
            values += own.values()
            empty = self.engine.scanned(Scannable(pa.schema((stand_in(at), pa.string()) for at in places)))
            listed = ", ".join(
                f"CAST({stand_in(at)} AS {types[each]}) AS {quoted(each)}" for at, each in places.items()
            )
            named.append(f"{quoted(rows)} AS NOT MATERIALIZED (SELECT {listed} FROM {empty})")
        rows = f"(WITH {', '.join(named)} FROM ({query}))"
        return {each: read_by(self.engine.plan(f"SELECT {quoted(each)} FROM {rows}"), values) for each in columns}

    def _validate(self, name: str, rows: str, checks: Sequence[Check], *, is_shown: bool) -> None:
        engine, subject, types = self.engine, f"The step {name}", self.engine.types(rows)
        own = {f"rule_{number}": check for number, check in enumerate(checks, len(self.rules) + 1)}
        if taken := sorted(own.keys() & {each.casefold() for each in types}):
            raise LakehouseError(
                f"{subject} adds {taken[0]}, which is a column already.", "Rename that, or leave it out."
            )
        self.rules += [RuleCount(rule=rule, test=str(check), failed=0) for rule, check in own.items()]
        conditions = ", ".join(f"{check.condition(types)} AS {rule}" for rule, check in own.items())
        marked, passes = f"SELECT *, {conditions} FROM {quoted(rows)}", " AND ".join(own)
        steps = self._pipe.settings.named_steps
        later = [steps[each] for each in list(steps)[list(steps).index(name) + 1 :]]
        if is_shown or (self._scratch and all(each.privacy and not each.input for each in later)):
            # The rows are parted as they go by, so they are read once and never stored.
            engine.define(name, marked, subject)
            self._unsplit = list(own)
            return
        engine.define(f"{name} marked", marked, subject)
        if self._scratch:
            engine.store(f"{name} marked")
            counts = ", ".join(f"count(*) FILTER (WHERE NOT {rule})" for rule in own)
            self._count(
                dict(zip(own, engine.fetch(f"SELECT {counts} FROM {quoted(f'{name} marked')}")[0], strict=True))
            )
            engine.define(
                failing := f"{name} failing", f"FROM {quoted(f'{name} marked')} WHERE NOT ({passes})", subject
            )
            if rules := self._rules_after(name, failing):
                self.protect(f"{failing} protected", failing, rules)
                failing += " protected"
            self._failing.append(failing)
        engine.define(name, f"FROM {quoted(f'{name} marked')} WHERE {passes}", subject)

    def _count(self, failed: dict[str, int]) -> None:
        self.rules = [each.model_copy(update={"failed": failed.get(each.rule, each.failed)}) for each in self.rules]

    def _apply(self, name: str, rows: str, reference: str) -> None:
        function = user_code.load_function(reference, self._pipe.around.home)
        apply = partial(user_code.applied, function, reference, may_quote=self._may_quote)

        def results() -> Iterator[pa.Table]:
            return (apply(batch) for table in self.engine.batches(rows) for batch in table.to_batches())

        # Only its answer says what its columns are. So that it is called once for a batch, that answer is kept.
        begun = results()
        empty = pa.RecordBatch.from_pylist([], arrow_schema(self.engine.columns(rows)))
        first = next(begun, None)
        first = apply(empty) if first is None else first
        returned = user_code.Returned(reference, first, begun, results)
        self.engine.define(name, f"FROM {self.engine.scanned(returned)}", f"The step {name}")
        self.engine.estimate(name, self.engine.size(rows))


def _query(sql: str, rows: str, subject: str) -> str:
    previous = f"WITH previous AS NOT MATERIALIZED (FROM {quoted(rows)}) " if rows else ""
    return f"{previous}FROM (\n{one_select(sql, subject)}\n)"


def _new_names(step: StepSettings, columns: Columns, subject: str) -> dict[str, str]:
    """By its old name, that of each column that a step keeps."""
    renamed = {column_named(old, columns, subject): new for old, new in (step.rename or {}).items()}
    kept = [column_named(each, columns, subject) for each in step.select] if step.select else columns
    return {each: renamed.get(each, each) for each in kept}

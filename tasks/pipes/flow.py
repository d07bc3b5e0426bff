from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.errors import LakehouseError
from connectors.sql.duck import Columns, arrow_schema
from connectors.sql.quoting import quoted
from connectors.threads import read_ahead
from connectors.types.arrays import whole
from connectors.types.schema import column_named
from tasks.pipes.engine import Engine, one_select
from tasks.pipes.lake_sources import LakeSources
from tasks.pipes.pipe import Pipe
from tasks.pipes.settings import StepSettings
from tasks.pipes.sources import Sources
from tasks.pipes.user_code import StepResults, UserFunction, register_function
from tasks.privacy.methods import as_text, protected
from tasks.privacy.rules import Protection, parse_protection
from tasks.selection.privacy.matching import best_policy
from tasks.selection.privacy.policies import require_matched
from tasks.validation.rules import Check, RuleCount, expression


class Flow:
    """A pipe's steps as named queries in an `Engine`, from its sources to the rows that pass and those that don't."""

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
        self.pipe = pipe
        self._scratch = scratch
        self._load = partial(UserFunction, home=pipe.env.home, may_quote=may_quote)
        has_sql = any(each.sql or each.filter or any(rule.sql for rule in each.checks or ()) for each in settings.steps)
        self.lake = LakeSources(pipe.env, settings.sources.values())
        self._sources = Sources(self.engine, pipe.env, self.lake, has_structs=has_sql)
        self._policies = dict(zip(settings.named_steps, pipe.policies()[1:], strict=True))
        self._unsplit: list[str] = []
        """The columns of rules whose failing rows are still among the output's."""
        self._failing: list[str] = []
        for name, function in settings.functions.items():
            register_function(self.engine.connection, name, self._load(function.python), function.returns)

    def build(self, until: str | None = None) -> None:
        """Afterwards `output` names the rows of that source or step, or of the last."""
        settings = self.pipe.settings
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
        columns, keyring = self.engine.columns(rows), self.pipe.env.keyring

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
        self.engine.define_stream(name, types, stream, f"The step {name}", self.engine.size(rows))

    def valid_rows(self) -> Generator[pa.Table, None, None]:
        """The output's rows that pass every rule. Afterwards `rules` has all the counts."""
        batches = read_ahead(self.engine.batches(self.output))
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
        """The rows that failed a rule, once `valid_rows` has been read."""
        union = " UNION ALL BY NAME ".join(f"FROM {quoted(name)}" for name in self._failing)
        self.engine.define("lakehouse invalid", union, "invalid")
        return self.engine.columns("lakehouse invalid"), self.engine.batches("lakehouse invalid")

    def _define(self, name: str, step: StepSettings, *, is_shown: bool) -> None:
        engine, subject = self.engine, f"The step {name}"
        rows = self.pipe.settings.input_of(name) or ""
        if step.sql:
            engine.define(name, step_query(step.sql, rows, subject), subject)
        elif step.filter:
            engine.define(name, f"FROM {quoted(rows)} WHERE {expression(step.filter)}", subject)
        elif step.privacy:
            require_matched(self._policies[name], list(engine.columns(rows)))
            self.protect(name, rows, {each: [rule] for each, rule in self.privacy_rules(name, rows).items()})
        elif step.checks:
            self._validate(name, rows, step.checks, is_shown=is_shown)
        elif step.python:
            self._apply(name, rows, step.python)
        else:
            names = new_names(step, engine.columns(rows), subject)
            if len({each.casefold() for each in names.values()}) < len(names):
                raise LakehouseError(f"{subject} gives two columns one name.", "Rename both.")
            listed = ", ".join(f"{quoted(old)} AS {quoted(new)}" for old, new in names.items())
            engine.define(name, f"SELECT {listed} FROM {quoted(rows)}", subject)

    def privacy_rules(self, name: str, rows: str) -> dict[str, Protection]:
        """By column, the rules of the privacy step `name` for its input `rows`."""
        return {each: rule for each in self.engine.columns(rows) if (rule := self._rule(name, each))}

    def rules_after(self, name: str, rows: str) -> dict[str, list[Protection]]:
        """By column: the rules that match its name, in the steps after a source or step."""
        steps = list(self._policies)
        later = steps[steps.index(name) + 1 if name in steps else 0 :]
        rules = {each: [self._rule(step, each) for step in later] for each in self.engine.columns(rows)}
        return {each: [*filter(None, own)] for each, own in rules.items() if any(own)}

    def _rule(self, step: str, column: str) -> Protection | None:
        policy = None if any(each.rule == column for each in self.rules) else best_policy(self._policies[step], column)
        return parse_protection(policy.protection) if policy else None

    def _validate(self, name: str, rows: str, checks: Sequence[Check], *, is_shown: bool) -> None:
        engine, subject, types = self.engine, f"The step {name}", self.engine.types(rows)
        own = {f"rule_{number}": check for number, check in enumerate(checks, len(self.rules) + 1)}
        if taken := sorted(own.keys() & {each.casefold() for each in types}):
            cause = f"{subject} adds {taken[0]}, which is a column already."
            raise LakehouseError(cause, "Rename that, or leave it out.")
        self.rules += [RuleCount(rule=rule, test=str(check), failed=0) for rule, check in own.items()]
        conditions = ", ".join(f"{check.condition(types)} AS {rule}" for rule, check in own.items())
        marked, passes = f"SELECT *, {conditions} FROM {quoted(rows)}", " AND ".join(own)
        steps = self.pipe.settings.named_steps
        later = [steps[each] for each in list(steps)[list(steps).index(name) + 1 :]]
        if is_shown or (self._scratch and all(each.privacy and not each.input for each in later)):
            # Valid and invalid rows are separated as they go by, so they are read once and never stored.
            engine.define(name, marked, subject)
            self._unsplit = list(own)
            return
        checked, failing = f"{name} marked", f"{name} failing"
        engine.define(checked, marked, subject)
        if self._scratch:
            engine.store(checked)
            counts = ", ".join(f"count(*) FILTER (WHERE NOT {rule})" for rule in own)
            self._count(dict(zip(own, engine.fetch(f"SELECT {counts} FROM {quoted(checked)}")[0], strict=True)))
            engine.define(failing, f"FROM {quoted(checked)} WHERE NOT ({passes})", subject)
            if rules := self.rules_after(name, failing):
                self.protect(f"{failing} protected", failing, rules)
                failing += " protected"
            self._failing.append(failing)
        engine.define(name, f"FROM {quoted(checked)} WHERE {passes}", subject)

    def _count(self, failed: dict[str, int]) -> None:
        self.rules = [each.model_copy(update={"failed": failed.get(each.rule, each.failed)}) for each in self.rules]

    def _apply(self, name: str, rows: str, reference: str) -> None:
        inputs, schema = partial(self.engine.batches, rows), arrow_schema(self.engine.columns(rows))
        results = StepResults(self._load(reference), inputs, schema)
        self.engine.define(name, f"FROM {self.engine.scanned(results)}", f"The step {name}", self.engine.size(rows))


def step_query(sql: str, rows: str, subject: str) -> str:
    previous = f"WITH previous AS NOT MATERIALIZED (FROM {quoted(rows)}) " if rows else ""
    return f"{previous}FROM (\n{one_select(sql, subject)}\n)"


def new_names(step: StepSettings, columns: Columns, subject: str) -> dict[str, str]:
    """By its old name, that of each column that a step keeps."""
    renamed = {column_named(old, columns, subject): new for old, new in (step.rename or {}).items()}
    kept = [column_named(each, columns, subject) for each in step.select] if step.select else columns
    return {each: renamed.get(each, each) for each in kept}

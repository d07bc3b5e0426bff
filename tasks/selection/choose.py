"""Deciding the selection from the rules and the source's datasets. Nothing here does any I/O."""

import secrets
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from connectors.errors import LakehouseError, did_you_mean
from connectors.sources.contract import Dataset
from connectors.sql.quoting import qualified_name
from tasks.header_columns import lake_columns
from tasks.privacy.rules import landed
from tasks.selection import names, renames
from tasks.selection.columns import key_of, left_out, remembered_ids, schema_version_of
from tasks.selection.dataset_settings import DatasetSettings
from tasks.selection.privacy.policies import require_sound_policies, why_held, with_policies
from tasks.selection.rules import first_match, parse_pattern
from tasks.selection.selection import REJECTS, ColumnPolicy, KeptOut, Method, SelectedDataset, Selection, TableName
from tasks.selection.settings import OnboardingSettings


@dataclass(frozen=True)
class RuleMatch:
    """The rule that decides on a dataset, and whether it selects or excludes it."""

    selected: bool
    rule: str


class Chooser:
    """One onboarding's rules, applied to the datasets that the source has now, to give its next selection."""

    def __init__(
        self, onboarding: str, settings: OnboardingSettings, found: Sequence[Dataset], previous: Selection | None
    ) -> None:
        self._onboarding = onboarding
        self._settings = settings
        self._previous = previous
        self._found = {(dataset.namespace, dataset.table): dataset for dataset in found}
        self._known = {(each.namespace, each.table): each for each in previous.datasets.values()} if previous else {}
        self._departed = {e.names[-1]: e for e in previous.departed.values() if not e.onboarding} if previous else {}
        self._with_exclusions = {name: each for name, each in self._known.items() if each.left_out_of}
        self._had_names = {name for each in self._known.values() for name in each.names}
        # A dataset stays selected when its table is dropped or renamed.
        self._names = {*self._found, *self._had_names}
        self._listed = {name for text in settings.tables for name in parse_pattern(text).pick(self._names)}
        self._own_settings = {
            name: own for text, own in settings.datasets.items() for name in parse_pattern(text).pick(self._names)
        }
        self._continued = self._under_present_names()
        self._others = {*self._continued, *self._departed}

    def rule_for(self, name: TableName, former_names: Collection[TableName] = ()) -> RuleMatch | None:
        """The rule that decides on a dataset. None if no rule speaks of it."""
        if name in self._found and self._found[name].holds_rejects:
            return RuleMatch(selected=True, rule=REJECTS)
        if name in self._listed:
            return RuleMatch(selected=True, rule="tables")
        included = first_match(self._settings.include, *name)
        if included is None and self._listed.isdisjoint(former_names):
            return None
        if excluded := first_match(self._settings.exclude, *name):
            return RuleMatch(selected=False, rule=f"exclude {excluded}")
        return RuleMatch(selected=True, rule=f"include {included}" if included else "tables, renamed")

    def idle_rules(self) -> list[str]:
        """The rules that match nothing."""
        rules = {"include": self._settings.include, "exclude": self._settings.exclude}
        return [
            f"{kind} {text}"
            for kind, texts in rules.items()
            for text in texts
            if not any(parse_pattern(text).matches(*name) for name in self._found)
        ]

    def later_matches(self) -> list[str]:
        """Datasets that the rules would select, but which came after the selection was fixed."""
        new = [name for name in self._found if name not in self._continued]
        return [qualified_name(*name) for name in new if (match := self.rule_for(name)) and match.selected]

    def choose(self, source: str, policies: tuple[ColumnPolicy, ...], *, newcomers: bool) -> Selection:
        """The selection under these settings. `newcomers` lets in tables that it doesn't have yet."""
        previous = self._previous
        # A table that takes a name which a dataset has, or had, is no newcomer.
        welcome = self._found if newcomers else self._found.keys() & self._had_names
        retired = dict(previous.retired) if previous else {}
        departed = (previous.departed | previous.datasets) if previous else {}
        chosen: dict[str, SelectedDataset] = {}
        for name in sorted({*self._continued, *welcome}):
            earlier = self._continued.get(name) or self._newcomer(name, departed)
            if (match := self.rule_for(name, earlier.names)) and match.selected:
                chosen[earlier.name] = self._selected(earlier, match)
        retired |= {each.name: each.target for each in self._known.values() if each.name not in chosen}
        datasets = _all_revised(self._with_targets(chosen.values(), retired), self._found)
        selection = Selection(
            number=previous.number + 1 if previous else 1,
            id=previous.id if previous else new_id(),
            source=source,
            lake=previous.lake if previous else "",
            settings_digest=self._settings.digest,
            rules_digest=self._settings.rules_digest,
            datasets=dict(sorted(datasets.items())),
            retired={name: target for name, target in retired.items() if name not in datasets},
            departed={name: each for name, each in departed.items() if name not in datasets},
            policies=policies,
            lake_policies=previous.lake_policies if previous else None,
        )
        return with_policies(selection, previous, list(self._found.values()))

    def check(self, selection: Selection) -> None:
        """Raise if the settings name something that isn't there."""
        for key, texts in (("tables", self._settings.tables), ("datasets", self._settings.datasets)):
            for text in texts:
                self._check_name(f"onboardings.{self._onboarding}.{key}", text)
        if all(each.rule == REJECTS for each in selection.datasets.values()) and self._settings.new_tables != "add":
            has_schemas = all(namespace for namespace, _ in self._found)
            some = sorted({each.namespace or each.table for each in self._found.values() if not each.holds_rejects})
            there = f"{'Schemas with tables' if has_schemas else 'Topics'}: {', '.join(some[:50]) or 'none'}"
            raise LakehouseError(
                f"The rules of {self._onboarding} select nothing. {there}.",
                "Correct include and exclude; lakehouse preview shows what they match.",
            )
        require_sound_policies(selection, list(self._found.values()))
        for each in selection.datasets.values():
            if (dataset := self._found.get((each.namespace, each.table))) and dataset.layout.columns:
                _check_columns(each, dataset)

    def _check_name(self, key: str, text: str) -> None:
        picked = [qualified_name(*name) for name in parse_pattern(text).pick(self._names)]
        if len(picked) > 1:
            raise LakehouseError(
                f"{key} names {text}, which could be {' or '.join(sorted(picked))}.",
                "Put the name in double quotes, in its exact case.",
            )
        if not picked:
            known = [dataset.name for dataset in self._found.values()]
            hint = did_you_mean(text, known, "Correct the name. A partition is no dataset: its parent is.")
            raise LakehouseError(f"{key} names {text}, which the source does not have.", hint)

    def _under_present_names(self) -> dict[TableName, SelectedDataset]:
        """The datasets that were selected, each renamed with its table if the rules allow the new name."""
        known, departed = self._known, self._departed
        allowed = {
            old: new
            for old, new in renames.new_names(known, self._found).items()
            if (match := self.rule_for(new, known[old].names)) and match.selected
        }
        followed = renames.followed_renames(allowed, self._found, {*known, *departed}, self._own_settings)
        continued = {name: each for name, each in known.items() if name not in followed}
        for old, new in followed.items():
            kept = renames.kept_out(known[old].config.exclude_columns, self._own_settings.get(new))
            continued[new] = renames.renamed(known[old], new).model_copy(update={"kept_out": kept})
        # A removed dataset comes back for a selected table that has taken its name, or that table would be lost.
        for old, new in allowed.items():
            if old not in self._found and new not in continued:
                names = tuple(each for each in (*departed[new].names, *known[old].names) if each != new)
                continued[new] = self._newcomer(new, ()).model_copy(update={"former_names": names})
        return continued

    def _newcomer(self, name: TableName, taken: Collection[str]) -> SelectedDataset:
        """One that was removed has its tables again."""
        config, was = self._settings.config(None), self._departed.get(name)
        new = SelectedDataset(namespace=name[0], table=name[1], rule="", config=config, target="")
        if was is None:
            return new.model_copy(update={"known_as": renames.unused_name(name, taken)})
        kept = ("known_as", "former_targets", "former_names", "renamed_from", "kept_out")
        return new.model_copy(update={field: getattr(was, field) for field in kept})

    def _selected(self, earlier: SelectedDataset, match: RuleMatch) -> SelectedDataset:
        name = earlier.names[-1]
        own = renames.own_settings(earlier, self._own_settings, self._found, self._others)
        config = self._settings.config(own)
        if config.table and self._is_fixed_for_another(config.table, earlier):
            config = config.model_copy(update={"table": None})
        kept, excluded = self._kept_out(earlier, own), self._inherited_exclusions(name, own) or config.exclude_columns
        more = (each for each in (kept.columns if kept else ()) if each not in excluded)
        config = config.model_copy(update={"exclude_columns": (*excluded, *more)})
        update: dict[str, object] = {"rule": match.rule, "config": config, "kept_out": kept}
        was = self._known.get(name)
        is_renamed = was is None or was.name != earlier.name
        if earlier.target and (earlier.config.table != config.table or (is_renamed and not config.table)):
            update |= {"target": "", "former_targets": (earlier.target, *earlier.former_targets)}
        return earlier.model_copy(update=update)

    def _kept_out(self, earlier: SelectedDataset, own: DatasetSettings | None) -> KeptOut | None:
        """Its table may be another dataset's, just swapped in, whose columns this name's own list would let in."""
        name = earlier.names[-1]
        written = self._own_settings.get(name)
        kept = renames.still_kept_out(earlier, written)
        is_swapped = name in self._found and earlier.origin not in ("", self._found[name].layout.origin)
        if (
            is_swapped
            and not self._inherited_exclusions(name, own)
            and (more := self._inherited_exclusions(name, None))
        ):
            return renames.kept_out(dict.fromkeys((*(kept.columns if kept else ()), *more)), written)
        return kept

    def _is_fixed_for_another(self, table: str, selected: SelectedDataset) -> bool:
        """Whether `table` names the tables of a dataset that had this one's name, and was renamed."""
        if selected.config.table == table:
            return False
        others = (each for each in self._continued.values() if selected.names[-1] in each.names[:-1])
        return any(each.config.table == table and each.names[-1] in self._found for each in others)

    def _inherited_exclusions(self, name: TableName, own: DatasetSettings | None) -> tuple[str, ...]:
        """A table that was swapped out, or a partition that was detached, has the rows that it had."""
        if name not in self._found or (own and "exclude_columns" in own.model_fields_set):
            return ()
        origin = self._found[name].layout.origin
        itself = self._continued[name].name if name in self._continued else None
        others = (each for each in self._with_exclusions.values() if each.name != itself and origin in each.left_out_of)
        return next((each.left_out_of[origin] for each in others), ())

    def _with_targets(
        self, chosen: Collection[SelectedDataset], retired: Mapping[str, str]
    ) -> Iterable[SelectedDataset]:
        owners = {target: name for name, target in retired.items()}
        owners |= {each.target: each.name for each in chosen if each.target}
        # Names that users gave come first, then those that need no change.
        for each in sorted(chosen, key=lambda e: (not e.config.table, not names.is_plain(e.namespace, e.table))):
            target, formers = each.target, each.former_targets
            if not target and each.config.table:
                target = names.named_target(self._onboarding, each.namespace, each.config.table)
                formers = (*formers, *filter(None, [retired.get(each.name)]))
            target = target or retired.get(each.name, "")
            target = target or names.target_name(self._onboarding, each.namespace, each.table, owners)
            if owners.setdefault(target, each.name) != each.name:
                raise LakehouseError(
                    f"{each.source_name} and {owners[target]} would share the table {target}.",
                    "Give one of them another name with table, under datasets.",
                )
            formers = tuple(dict.fromkeys(name for name in formers if name != target))
            yield each.model_copy(update={"target": target, "former_targets": formers})


def _check_columns(selected: SelectedDataset, dataset: Dataset) -> None:
    # What privacy holds is that dataset's own error, and the others go on.
    if why_held(selected, dataset):
        return
    schema = landed(schema_version_of(selected, dataset).wanted)
    if selected.config.checks and dataset.loadable:
        from connectors.iceberg.parquet import file_schema, numbered
        from tasks.validation.counting import require_fit

        require_fit(file_schema(numbered(lake_columns(schema).items())), selected.config.checks, dataset.name)


def new_id() -> str:
    return secrets.token_hex(6)


def next_epoch(selected: SelectedDataset) -> int:
    """By the clock, so that it also exceeds what an earlier landing zone left in the tables."""
    return max(selected.epoch + 1, time.time_ns() // 1_000_000)


def _all_revised(datasets: Iterable[SelectedDataset], found: Mapping[TableName, Dataset]) -> dict[str, SelectedDataset]:
    revised = {each.name: _revised(each, found.get(each.names[-1])) for each in datasets}
    followed = {each.origin for each in revised.values() if each.origin and each.names[-1] in found}
    left = (each for each in revised.values() if each.origin in followed and each.names[-1] not in found)
    return revised | {each.name: each.model_copy(update={"is_superseded": True}) for each in left}


def _revised(selected: SelectedDataset, dataset: Dataset | None) -> SelectedDataset:
    """A selected dataset, with the method that suits its table as it is now."""
    if dataset is None:
        return selected
    method, reason = _method(selected, dataset)
    is_new = not selected.epoch or method != selected.method
    update = {
        "method": method,
        "reason": reason,
        "epoch": next_epoch(selected) if is_new else selected.epoch,
        "column_ids": remembered_ids(selected, dataset),
        "origin": dataset.layout.origin,
        "is_superseded": False,
        "relatives": tuple(dict.fromkeys((*selected.relatives, *dataset.relatives))),
        "left_out_of": _left_out_of(selected, dataset),
        "comment": dataset.comment,
        "comments": dataset.comments,
    }
    return selected.model_copy(update=update)


def refreshed(selection: Selection, found: Sequence[Dataset]) -> Selection:
    """The next selection for the source as it is now, with the same datasets and settings. No rule is applied."""
    datasets = _all_revised(selection.datasets.values(), {(each.namespace, each.table): each for each in found})
    latest = selection.model_copy(update={"number": selection.number + 1, "datasets": datasets})
    return with_policies(latest, selection, found)


def _left_out_of(selected: SelectedDataset, dataset: Dataset) -> dict[str, tuple[str, ...]]:
    if not selected.config.exclude_columns:
        return {}
    names = tuple(left_out(selected, dataset.layout))
    return selected.left_out_of | dict.fromkeys(dataset.relatives if names else (), names)


def _method(selected: SelectedDataset, dataset: Dataset) -> tuple[Method, str]:
    if not dataset.loadable:
        return "cdc", "it holds the messages that cannot be decoded" if dataset.holds_rejects else "it is a log"
    config, key = selected.config, dataset.layout.key
    with suppress(LakehouseError):
        key = key_of(selected, dataset)
    if config.cursor:
        reason = f"its cursor is {config.cursor}"
    elif config.update_method != "cdc":
        reason = "update_method is reload_and_compare"
    elif dataset.no_cdc:
        reason = dataset.no_cdc
    elif set(key) != set(dataset.layout.key):
        reason = "its key setting is not the key that the log carries"
    elif config.missing_rows == "keep":
        reason = "missing_rows is keep, and the log would delete them"
    else:
        return "cdc", f"the log carries its key ({', '.join(key)})" if key else "the log carries its whole rows"
    return "reload_and_compare", reason

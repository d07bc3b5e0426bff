"""An onboarding's section of the project file."""

import hashlib
import os
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from connectors.iceberg.partition_terms import parse_order, parse_partition
from connectors.settings import Duration, Name, Settings, Tags, as_list
from connectors.types.schema import parse_type
from tasks.privacy.rules import Rule
from tasks.runtime.schedule import ScheduleText
from tasks.selection.names import check_target
from tasks.selection.rules import misspelling, parse_pattern
from tasks.selection.selection import DatasetConfig, Method, WriteMode
from tasks.validation.rules import Check


def _rule(text: str) -> str:
    if parse_pattern(text).has_unquoted("*") and text.strip() != "*":
        raise ValueError(f"expected % as the wildcard, as in {text.replace('*', '%')}")
    return text.strip()


def _one_table(text: str) -> str:
    if parse_pattern(_rule(text)).has_unquoted("%"):
        raise ValueError("expected one table's name: patterns with % go under include or exclude")
    return text.strip()


def _of_one_row(check: Check) -> Check:
    if check.unique:
        raise ValueError("expected no unique, since changes are checked one by one: a dataset's key is proved unique")
    return check


def _checked(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


_Table = Annotated[str, AfterValidator(_one_table)]
_Rule = Annotated[str, AfterValidator(_rule)]
Rules = Annotated[list[_Rule], BeforeValidator(as_list)]
PrivacyRules = dict[_Rule, Annotated[dict[str, Rule], Field(min_length=1)]]
"""By table, then by column."""
_Columns = Annotated[list[str], BeforeValidator(as_list)]


class _Inherited(Settings):
    """What an onboarding sets for all its datasets, and each may set for itself."""

    update_method: Method = "cdc"
    history: bool = True
    history_retention: Duration | None = None
    reload_schedule: ScheduleText = "1h"
    missing_rows: Literal["delete", "keep"] = "delete"
    on_schema_change: Literal["apply", "suspend"] = "apply"
    write_mode: WriteMode = Field(
        default="merge_on_read", description="copy_on_write writes no delete files, and rewrites data files instead."
    )
    description: str = ""
    tags: Tags = Field(default_factory=list, description="They become the table property lakehouse.tags.")


class DatasetSettings(_Inherited):
    key: _Columns | None = None
    exclude_columns: _Columns = Field(default_factory=list)
    types: dict[str, Annotated[str, AfterValidator(parse_type)]] = Field(default_factory=dict)
    table: Annotated[str, AfterValidator(check_target)] | None = None
    partition_by: Annotated[list[Annotated[str, _checked(parse_partition)]], BeforeValidator(as_list)] = Field(
        default_factory=list, description='Columns or Iceberg transforms, such as ["month(at)", "bucket(16, id)"].'
    )
    sort_by: Annotated[list[Annotated[str, _checked(parse_order)]], BeforeValidator(as_list)] = Field(
        default_factory=list, description="The columns that each file is sorted by, such as [customer_id, at desc]."
    )
    checks: Annotated[list[Annotated[Check, AfterValidator(_of_one_row)]], BeforeValidator(as_list)] = Field(
        default_factory=list, alias="validate", description="Rules whose failures are counted in the status."
    )


class TaskNames(Settings):
    landing: Name | None = None
    storage: Name | None = None
    reload_landing: Name | None = None
    reload_storage: Name | None = None


class OnboardingSettings(_Inherited):
    source: str
    include: Rules = Field(default_factory=list)
    exclude: Rules = Field(default_factory=list)
    tables: Annotated[list[_Table], BeforeValidator(as_list)] = Field(default_factory=list)
    new_tables: Literal["list", "add"] = "list"
    batch_interval: Duration = 5.0
    verify_schedule: ScheduleText | None = None
    publication: str | None = None
    load_workers: int = Field(default=min(4, max(2, os.cpu_count() or 2)), ge=1, le=64)
    tasks: TaskNames = TaskNames()
    datasets: dict[_Table, DatasetSettings] = Field(default_factory=dict)
    privacy: PrivacyRules = Field(
        default_factory=dict, description="By table, then by column: how values are protected before they land."
    )

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not self.include and not self.tables:
            raise ValueError('expected include or tables, to select something: include: ["%.%"] is all')
        return self

    def misspellings(self, *, has_schemas: bool) -> list[tuple[tuple[str, str | int], str]]:
        """The rules and names that don't suit the source, each with its place in these settings."""
        places: list[tuple[tuple[str, str | int], str]] = [
            ((key, text), text) for key in ("datasets", "privacy") for text in getattr(self, key)
        ]
        for key in ("include", "exclude", "tables"):
            places += [((key, index), text) for index, text in enumerate(getattr(self, key))]
        return [(place, fault) for place, text in places if (fault := misspelling(text, has_schemas=has_schemas))]

    def config(self, own: DatasetSettings | None) -> DatasetConfig:
        inherited = self.model_dump(include=set(_Inherited.model_fields))
        given = own.model_dump(exclude_unset=True) if own else {}
        return DatasetConfig.model_validate(inherited | given | {"tags": sorted({*self.tags, *given.get("tags", ())})})

    @property
    def key_names(self) -> set[str]:
        return {rule.key for rules in self.privacy.values() for rule in rules.values() if rule.is_keyed}

    @property
    def rules_digest(self) -> str:
        return self._digest({"include", "exclude", "tables"})

    @property
    def digest(self) -> str:
        """Changes whenever `prepare` is due."""
        decisive = {"include", "exclude", "tables", "new_tables", "publication", "datasets", "privacy"}
        return self._digest(decisive | set(_Inherited.model_fields))

    def _digest(self, keys: set[str]) -> str:
        text = self.model_dump_json(include=keys, exclude_unset=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

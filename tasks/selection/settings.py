"""An onboarding's section of the project file."""

import hashlib
import os
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from connectors.byte_sizes import Rate, Size
from connectors.settings import Duration, Name, Settings, as_list
from tasks.privacy.rules import Rule
from tasks.runtime.schedule import ScheduleText
from tasks.selection.dataset_settings import DatasetSettings, InheritedSettings
from tasks.selection.rules import misspelling, parse_pattern
from tasks.selection.selection import DatasetConfig


def _rule(text: str) -> str:
    if parse_pattern(text).has_unquoted("*") and text.strip() != "*":
        raise ValueError(f"expected % as the wildcard, as in {text.replace('*', '%')}")
    return text.strip()


def _one_table(text: str) -> str:
    if parse_pattern(_rule(text)).has_unquoted("%"):
        raise ValueError("expected one table's name: patterns with % go under include or exclude")
    return text.strip()


_Table = Annotated[str, AfterValidator(_one_table)]
_Rule = Annotated[str, AfterValidator(_rule)]
Rules = Annotated[list[_Rule], BeforeValidator(as_list)]
PrivacyRules = dict[_Rule, Annotated[dict[str, Rule], Field(min_length=1)]]
"""By table, then by column."""


class TaskNames(Settings):
    """The names that a user gives to an onboarding's four tasks."""

    landing: Name | None = Field(default=None, description="The name of the task that lands the source's log.")
    storage: Name | None = Field(default=None, description="The name of the task that stores the CDC datasets.")
    reload_landing: Name | None = Field(
        default=None, description="The name of the task that reads the reload-and-compare datasets."
    )
    reload_storage: Name | None = Field(default=None, description="The name of the task that compares and stores them.")


class OnboardingSettings(InheritedSettings):
    """One entry under `onboardings`: a connection, the rules that select its datasets, and their settings."""

    source: str = Field(description="A connection's name.")
    read_from: str | None = Field(
        default=None, description="The connection of a replica, which then serves loads, reloads and verify's reads."
    )
    include: Rules = Field(
        default_factory=list, description='Rules that select datasets, such as "public.%". % is the only wildcard.'
    )
    exclude: Rules = Field(default_factory=list, description="Rules that leave out datasets that include matches.")
    tables: Annotated[list[_Table], BeforeValidator(as_list)] = Field(
        default_factory=list, description="Datasets that are selected whatever the rules say, as schema.table."
    )
    new_tables: Literal["list", "add"] = Field(
        default="list", description="Whether tables that match the rules later are only listed in the status, or added."
    )
    batch_interval: Duration | None = Field(
        default=None,
        description="How often changes are landed and stored, such as 5s. By default they land every 5 seconds, and "
        "are stored as often as a budget allows: every 5 seconds for a few busy tables, and each minute for a hundred.",
    )
    verify_schedule: ScheduleText | None = Field(
        default=None, description='When the daemon verifies, such as 12h, daily or "30 2 * * *". By default never.'
    )
    publication: str | None = Field(
        default=None, description="A PostgreSQL publication that a DBA keeps. By default we create our own."
    )
    load_workers: int = Field(
        default_factory=lambda: min(4, max(2, os.cpu_count() or 2)),
        ge=1,
        le=64,
        description="Connections that read at once in a load. By default the number of cores, from 2 to 4.",
    )
    load_rate: Rate | None = Field(
        default=None, description="The most that loads may read from the source, such as 50MB/s. By default no limit."
    )
    chunk_size: Size = Field(
        default=64 << 20, description="The most that a load reads in one snapshot, such as 16MB. By default 64MiB."
    )
    tasks: TaskNames = Field(default=TaskNames(), description="Names for the tasks. By default <onboarding>_<key>.")
    datasets: dict[_Table, DatasetSettings] = Field(
        default_factory=dict,
        description="Settings for single datasets, by schema.table. They come before the onboarding's.",
    )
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
        """A dataset's own settings, with the onboarding's filled in. It has the tags of both."""
        inherited = self.model_dump(include=set(InheritedSettings.model_fields))
        given = own.model_dump(exclude_unset=True) if own else {}
        return DatasetConfig.model_validate(inherited | given | {"tags": sorted({*self.tags, *given.get("tags", ())})})

    @property
    def record_interval(self) -> float:
        """How often changes are landed. Storage may take them less often."""
        return 5.0 if self.batch_interval is None else self.batch_interval

    @property
    def key_names(self) -> set[str]:
        return {rule.key for rules in self.privacy.values() for rule in rules.values() if rule.is_keyed}

    @property
    def rules_digest(self) -> str:
        return self._digest({"include", "exclude", "tables"})

    @property
    def digest(self) -> str:
        """Changes whenever `prepare` is due. It is stored, and depends on the order of the fields."""
        decisive = {"include", "exclude", "tables", "new_tables", "publication", "read_from", "datasets", "privacy"}
        return self._digest(decisive | set(InheritedSettings.model_fields))

    def _digest(self, keys: set[str]) -> str:
        text = self.model_dump_json(include=keys, exclude_unset=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

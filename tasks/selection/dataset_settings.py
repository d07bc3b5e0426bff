"""The settings of one dataset. Each is declared here alone, for the project file and for the stored selection."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from connectors.iceberg.partition_terms import parse_order, parse_partition
from connectors.settings import Duration, Settings, Tags, as_list, parsed_by
from connectors.types.schema import parse_type
from tasks.runtime.schedule import ScheduleText
from tasks.selection.names import check_target
from tasks.validation.rules import Check


def _of_one_row(check: Check) -> Check:
    if check.unique:
        raise ValueError("expected no unique, since changes are checked one by one: a dataset's key is proved unique")
    return check


_Columns = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class InheritedSettings(Settings):
    """The settings that an onboarding gives to all its datasets, and that each may override."""

    update_method: Literal["cdc", "reload_and_compare"] = Field(
        default="cdc",
        description="How changes are found. Datasets that CDC cannot serve are reloaded and compared anyway.",
    )
    history: bool = Field(default=True, description="false keeps only the current table.")
    history_retention: Duration | None = Field(
        default=None, description="Removes versions that ended longer ago than this, such as 90d. By default none."
    )
    reload_schedule: ScheduleText = Field(
        default="1h", description='When a dataset is reloaded and compared, such as 1h, daily or "30 2 * * *".'
    )
    full_reload_schedule: ScheduleText = Field(
        default="1d", description="When a dataset that has a cursor is read whole, which finds its deleted rows."
    )
    cursor_overlap: Duration | None = Field(
        default=None,
        description="How long after its cursor is set a row may commit, and still be found by the next read. "
        "By default 15m, or 75m for a timestamp with no time zone.",
    )
    missing_rows: Literal["delete", "keep"] = Field(
        default="delete", description="keep keeps rows that the source no longer has, and implies reload and compare."
    )
    on_schema_change: Literal["apply", "suspend"] = Field(
        default="apply", description="suspend holds a dataset's changes in the landing zone until lakehouse resume."
    )
    write_mode: Literal["merge_on_read", "copy_on_write"] = Field(
        default="merge_on_read", description="copy_on_write writes no delete files, and rewrites data files instead."
    )
    description: str = Field(default="", description="What the data is, which becomes a property of its tables.")
    tags: Tags = Field(default_factory=list, description="They become the table property lakehouse.tags.")


class DatasetSettings(InheritedSettings):
    """One entry under an onboarding's `datasets`."""

    key: _Columns | None = Field(
        default=None,
        description="The columns that identify a row; [] is none. "
        "One other than the source's implies reload and compare.",
    )
    cursor: str | None = Field(
        default=None,
        min_length=1,
        description="A column that grows whenever a row is written, such as updated_at, so that reload_schedule "
        "reads only newer rows. It implies reload and compare.",
    )
    exclude_columns: _Columns = Field(default=(), description="Columns that never reach the landing zone.")
    types: dict[str, Annotated[str, AfterValidator(parse_type)]] = Field(
        default_factory=dict, description='An Iceberg type for a column, such as "decimal(18,4)" or list<string>.'
    )
    table: Annotated[str, AfterValidator(check_target)] | None = Field(
        default=None, description="The current table's name, or namespace.table. Changing it renames both tables."
    )
    partition_by: Annotated[tuple[Annotated[str, parsed_by(parse_partition)], ...], BeforeValidator(as_list)] = Field(
        default=(), description='Columns or Iceberg transforms, such as ["month(at)", "bucket(16, id)"].'
    )
    sort_by: Annotated[tuple[Annotated[str, parsed_by(parse_order)], ...], BeforeValidator(as_list)] = Field(
        default=(), description="The columns that each file is sorted by, such as [customer_id, at desc]."
    )
    checks: Annotated[tuple[Annotated[Check, AfterValidator(_of_one_row)], ...], BeforeValidator(as_list)] = Field(
        default=(),
        alias="validate",
        serialization_alias="checks",
        description="Rules whose failures are counted in the status.",
    )

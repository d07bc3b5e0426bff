"""The tables that no storage task writes to: pipes', deselected datasets', and changes tables while history is off."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from connectors.errors import explain
from connectors.iceberg.catalog import Lake
from connectors.iceberg.settings import LakeSettings, UpkeepSettings
from connectors.iceberg.table import LakeTable
from tasks.maintenance.expiry import hole_repair
from tasks.maintenance.file_cleanup import Outcome
from tasks.onboarding.mirror_pins import Pin, pins_of
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.names import CHANGES
from tasks.selection.selection import Selection
from tasks.tables.target_table import OWNER


def idle_tables_of(selection: Selection) -> list[str]:
    retired = [target + suffix for target in selection.retired.values() for suffix in ("", CHANGES)]
    return [*retired, *(each.target + CHANGES for each in selection.datasets.values() if not each.config.history)]


def mend_idle_tables(settings: LakeSettings, onboardings: Sequence[Onboarding], *, dry_run: bool) -> Iterator[Outcome]:
    """By hand: every table of the lake that is not a selected dataset's."""
    lake, upkeep = Lake(settings), settings.upkeep.model_copy(update={"enabled": True})
    selections = filter(None, (each.zone().selection() for each in onboardings))
    selected = {each.target + end for one in selections for each in one.datasets.values() for end in ("", CHANGES)}
    yield from mend(lake, sorted(set(lake.own_names()) - selected), upkeep, onboardings, dry_run=dry_run)


def mend(
    lake: Lake, names: Iterable[str], upkeep: UpkeepSettings, onboardings: Sequence[Onboarding], *, dry_run: bool
) -> Iterator[Outcome]:
    for name in names:
        try:
            table = lake.table(name)
            if table and table.is_ours and (job := hole_repair(table, upkeep, partial(_pins, table, onboardings))):
                if not dry_run:
                    job.do()
                yield name, job.description
        except Exception as error:
            yield name, explain(error)


def _pins(table: LakeTable, onboardings: Sequence[Onboarding]) -> Collection[Pin]:
    onboarding, _, dataset = table.properties.get(OWNER, "").partition("/")
    return [pin for each in onboardings if each.name == onboarding for pin in pins_of(each, each.zone(), dataset)]

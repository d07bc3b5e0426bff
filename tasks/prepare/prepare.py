"""Preparing an onboarding: `plan` decides its selection, and `prepare` checks that and carries it out."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial

from connectors.errors import LakehouseError, TransientError, require_all
from connectors.logs import logger
from connectors.sources.capabilities.log_options import CapturingLog, RetainingLog
from connectors.sources.capabilities.read import Readable, ReplicaReading, Waiting
from connectors.sources.capabilities.stream import ChangeLog, log_of
from connectors.sources.contract import Dataset, Source
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.owners import note_owner, read_owner
from tasks.prepare.lake_review import reviewed, with_earlier_names
from tasks.prepare.teardown import StoredOnboarding, forget_teardown, note_slot
from tasks.privacy.keys import require_recorded
from tasks.selection.choose import Chooser, new_id, next_epoch
from tasks.selection.selection import Selection


@dataclass(frozen=True)
class Plan:
    """The selection that `prepare` would store, with what it was chosen from."""

    onboarding: Onboarding
    previous: Selection | None
    selection: Selection
    found: Sequence[Dataset]
    chooser: Chooser

    @cached_property
    def zone(self) -> LandingZone:
        return self.onboarding.zone()

    def datasets(self, method: str | None = None) -> list[Dataset]:
        chosen = self.selection.by_source_name
        return [each for each in self.found if each.name in chosen and method in (None, chosen[each.name].method)]


def is_due(onboarding: Onboarding, tasks: Iterable[Task]) -> bool:
    """Storage alone follows the selection as it is: it may have no way to the source, or an old project file."""
    selection = onboarding.selection_in(onboarding.zone())
    if selection is None:
        return True
    lands = any(task.onboarding.name == onboarding.name and task.role == "landing" for task in tasks)
    if not lands:
        return False
    has_changed = (selection.settings_digest, selection.policies) != (onboarding.settings.digest, onboarding.policies())
    is_review_due = bool(selection.policies) and selection.lake_policies is None
    return has_changed or is_review_due


def log_waiting(reason: str) -> None:
    logger.info(f"Waiting for {reason}.")


def plan(onboarding: Onboarding, *, newcomers: bool = True, replace_source: bool = False) -> Plan:
    """Changes nothing. Without `newcomers`, unchanged rules let in no table that came later."""
    zone, settings = onboarding.zone(), onboarding.settings
    previous = onboarding.selection_in(zone)
    require_recorded(onboarding.keyring, settings.key_names, zone.store, dry_run=True)
    with closing(onboarding.source(previous)) as source:
        if previous and not replace_source:
            onboarding.require_same_source(previous, source)
        is_replaced = replace_source and previous is not None and not source.recognises(previous.source)
        identity, found = source.identity(), source.discover()
    if previous and is_replaced:
        previous = _for_another_source(onboarding, previous)
    chooser = Chooser(onboarding.name, settings, found, previous)
    new_rules = previous is None or previous.rules_digest != settings.rules_digest
    newcomers = newcomers or new_rules or settings.new_tables == "add"
    selection = reviewed(onboarding, zone, chooser.choose(identity, onboarding.policies(), newcomers=newcomers), found)
    return Plan(onboarding, previous, selection.model_copy(update={"lake": onboarding.lake.location}), found, chooser)


def prepare(plans: Sequence[Plan], waiting: Waiting = log_waiting) -> None:
    """Check every plan, then store each selection and set up its source's log. A failure leaves no new slot.

    Making a slot waits for the source's open transactions, and tells `waiting` so.
    """
    check(plans)
    with ExitStack() as sources, ExitStack() as undo:
        for each in plans:
            source = sources.enter_context(closing(each.onboarding.source(each.selection)))
            store_selection(each)
            if log := log_of(source):
                _set_up_log(each, log, undo, waiting)
        undo.pop_all()


def check(plans: Sequence[Plan]) -> None:
    """Raise, with the remedy, unless the sources and the lake are ready. It leaves the sources as they are."""
    for each in plans:
        each.chooser.check(each.selection)
        for rule in each.chooser.idle_rules():
            logger.warning(f"The rule {rule} matches nothing.", onboarding=each.onboarding.name)
        with closing(each.onboarding.source(each.selection)) as source:
            _check_source(each, source)
    for each in plans:
        _check_lake(each)


def store_selection(plan: Plan) -> None:
    """For a plan that has been checked. The landing task sets up the log, if `prepare` has not."""
    onboarding, zone = plan.onboarding, plan.zone
    require_recorded(onboarding.keyring, onboarding.settings.key_names, zone.store)
    if (stored := zone.selection()) and stored.id != plan.selection.id:
        StoredOnboarding(zone, stored).note_replaced()
    if read_owner(zone) is None:
        note_owner(onboarding, zone)
    # First, since it holds the slot's name: a crash must not leave a slot that nobody knows of.
    unchanged = plan.previous and plan.selection == plan.previous.model_copy(update={"number": plan.selection.number})
    selection = plan.selection if plan.previous else with_earlier_names(onboarding, plan.selection)
    if not unchanged and not zone.store_selection(selection):
        raise TransientError(f"Another lakehouse changed the selection of {onboarding.name} just now.", "Try again.")


def _for_another_source(onboarding: Onboarding, previous: Selection) -> Selection:
    logger.warning(
        f"The lake leaves {previous.source}, which may still keep its log for us.",
        remedy="If that database is PostgreSQL and lives on, and no copy of this lake reads it, "
        f"run lakehouse teardown {onboarding.own_name(previous)} --url URL, which drops that slot and publication.",
    )
    # Nothing that we knew of the old database's tables holds for this one's.
    fresh = {"origin": "", "column_ids": {}, "left_out_of": {}}
    datasets = {
        name: each.model_copy(update=fresh | {"epoch": next_epoch(each)}) for name, each in previous.datasets.items()
    }
    # Slots' names are shared by a whole server, and the old one may be there.
    return previous.model_copy(update={"datasets": datasets, "id": new_id()})


def _check_source(plan: Plan, source: Source) -> None:
    checks: list[Callable[[], None]] = []
    if isinstance(source, Readable):
        checks.append(partial(source.check_readable, plan.datasets()))
    if isinstance(source, ReplicaReading):
        checks.append(source.check_replica)
    if isinstance(log := log_of(source), CapturingLog) and (captured := plan.datasets("cdc")):
        checks.append(partial(log.check_capturable, captured))
    require_all(*checks)


def _check_lake(plan: Plan) -> None:
    from connectors.iceberg.catalog import Lake

    store, probe = plan.zone.store, f"{plan.onboarding.name}/probe-{uuid.uuid4().hex}"
    is_exclusive = store.create(probe, b"") and not store.create(probe, b"")
    store.delete([probe])
    if not is_exclusive:
        raise LakehouseError(
            f"The store at {plan.onboarding.lake.landing_location} ignores If-None-Match, "
            "so two writers could overwrite each other.",
            "Upgrade it, or set lake.landing to a store that has conditional writes.",
        )
    lake = Lake(plan.onboarding.lake)
    for namespace in {each.target.partition(".")[0] for each in plan.selection.datasets.values()}:
        lake.create_namespace(namespace)


def _set_up_log(plan: Plan, log: ChangeLog, undo: ExitStack, waiting: Waiting) -> None:
    # Once landing has begun, the slot is its to let go of, after its last changes, and a missing one is a gap.
    has_begun = plan.zone.log("cdc").refresh().position is not None
    if not plan.selection.served_by("cdc"):
        if isinstance(log, RetainingLog) and not has_begun:
            log.release()
        return
    forget_teardown(plan.zone)
    note_slot(plan.onboarding, plan.selection)
    if isinstance(log, RetainingLog) and plan.previous is None:
        undo.callback(_release_quietly, log)
    if isinstance(log, CapturingLog):
        for error in log.capture(plan.datasets("cdc")).values():
            raise error
    if isinstance(log, RetainingLog) and not has_begun:
        undo.callback(_release_quietly, log)
        log.reserve(waiting)


def _release_quietly(log: RetainingLog) -> None:
    with suppress(LakehouseError):
        log.release()

"""Checking the source and the lake, fixing the selection, and creating or removing what we need."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import structlog

from connectors.errors import LakehouseError, PassingError
from connectors.sources.contract import ChangeLog, Dataset, Source
from tasks.onboarding import Onboarding
from tasks.selection.choose import Chooser
from tasks.selection.selection import Selection

_logger = structlog.get_logger()


@dataclass(frozen=True)
class Plan:
    """What `prepare` would do."""

    onboarding: Onboarding
    previous: Selection | None
    selection: Selection
    found: Sequence[Dataset]
    chooser: Chooser

    def datasets(self, method: str | None = None) -> list[Dataset]:
        chosen = self.selection.datasets
        return [each for each in self.found if each.name in chosen and method in (None, chosen[each.name].method)]


def is_due(onboarding: Onboarding) -> bool:
    selection = onboarding.zone().selection()
    return selection is None or selection.settings_digest != onboarding.settings.digest


def plan(onboarding: Onboarding, *, newcomers: bool = True, replace_source: bool = False) -> Plan:
    """Changes nothing. Without `newcomers`, unchanged rules let in no table that came later."""
    previous, settings = onboarding.zone().selection(), onboarding.settings
    with closing(onboarding.source(previous)) as source:
        identity, found = source.identity(), source.discover()
    if previous and previous.source != identity and replace_source:
        # Nothing that we knew of the old database's tables holds for this one's.
        fresh = {"origin": "", "column_ids": {}, "epoch": 0}
        datasets = {name: each.model_copy(update=fresh) for name, each in previous.datasets.items()}
        previous = previous.model_copy(update={"datasets": datasets})
    elif previous:
        onboarding.require_same_source(previous, identity)
    chooser = Chooser(onboarding.name, settings, found, previous)
    new_rules = previous is None or previous.rules_digest != settings.rules_digest
    selection = chooser.choose(identity, newcomers=newcomers or new_rules or settings.new_tables == "add")
    return Plan(onboarding, previous, selection, found, chooser)


def prepare(plans: Sequence[Plan]) -> None:
    """All the onboardings are checked before any is touched. A failure leaves no new slot."""
    check(plans)
    carry_out(plans)


def check(plans: Sequence[Plan]) -> None:
    """Raise, with the remedy, unless the sources and the lake are ready. It leaves the sources as they are."""
    for each in plans:
        with closing(each.onboarding.source(each.selection)) as source:
            _check(each, source)
    for each in plans:
        _check_lake(each)


def carry_out(plans: Sequence[Plan]) -> None:
    with ExitStack() as sources, ExitStack() as undo:
        opened = [(each, sources.enter_context(closing(each.onboarding.source(each.selection)))) for each in plans]
        for each, source in opened:
            _fix(each)
            if source.log:
                _set_up_log(each, source.log, undo)
        undo.pop_all()


def teardown(onboarding: Onboarding) -> list[str]:
    """Remove what we created on the source, and name it."""
    selection = onboarding.zone().selection()
    if selection is None:
        return []
    with closing(onboarding.source(selection)) as source:
        return source.log.release() if source.log else []


def _check(plan: Plan, source: Source) -> None:
    plan.chooser.check(plan.selection)
    for rule in plan.chooser.idle_rules():
        _logger.warning(f"The rule {rule} matches nothing.", onboarding=plan.onboarding.name)
    source.check(plan.datasets())
    if source.log and (captured := plan.datasets("cdc")):
        source.log.check(captured)


def _check_lake(plan: Plan) -> None:
    from connectors.lake.catalog import Lake

    store, probe = plan.onboarding.zone().store, f"{plan.onboarding.name}/probe-{uuid.uuid4().hex}"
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


def _fix(plan: Plan) -> None:
    # First, since it holds the slot's name: a crash must not leave a slot that nobody knows of.
    unchanged = plan.previous and plan.selection == plan.previous.model_copy(update={"number": plan.selection.number})
    if not unchanged and not plan.onboarding.zone().fix(plan.selection):
        raise PassingError(f"Another lakehouse changed the selection of {plan.onboarding.name} just now.", "Try again.")


def _set_up_log(plan: Plan, log: ChangeLog, undo: ExitStack) -> None:
    if not plan.selection.served_by("cdc"):
        if plan.previous and plan.previous.served_by("cdc"):
            # A running daemon holds the slot, and lets go of it by itself.
            with suppress(PassingError):
                log.release()
        return
    if plan.previous is None:
        undo.callback(_release_quietly, log)
    for error in log.capture(plan.datasets("cdc")).values():
        raise error
    # Once landing has begun, a missing slot is a gap, which is for landing to record.
    if plan.onboarding.zone().log("cdc").refresh().position is None:
        undo.callback(_release_quietly, log)
        log.reserve(lambda reason: _logger.info(f"Waiting for {reason}."))


def _release_quietly(log: ChangeLog) -> None:
    with suppress(LakehouseError):
        log.release()

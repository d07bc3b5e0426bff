"""Verifying on `verify_schedule`, beside the running tasks."""

import time
from threading import Event

import structlog

from connectors.errors import explain
from tasks.onboarding import Onboarding
from tasks.reports import read_verifications
from tasks.schedule import next_run
from tasks.verify import verify

_WAIT = 600.0
_logger = structlog.get_logger()


def verify_on_schedule(onboarding: Onboarding, stop: Event) -> None:
    last: float | None = None
    while onboarding.settings.verify_schedule:
        try:
            zone = onboarding.zone()
            # From the last verification, so that a daemon that is often restarted still has one.
            last = last or min((each.time for each in read_verifications(zone).values()), default=time.time())
            if stop.wait(next_run(onboarding.settings.verify_schedule, last) - time.time()):
                return
            for finding in verify(onboarding, list(onboarding.prepared(zone).datasets), _WAIT):
                if finding.result == "different":
                    _logger.error("The lake differs from the source.", dataset=finding.dataset, rows=finding.differing)
        except Exception as error:
            _logger.warning("Could not verify.", cause=explain(error).cause)
            if stop.wait(1):
                return
        last = time.time()

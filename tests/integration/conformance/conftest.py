from contextlib import ExitStack

import pytest

from connectors.sources.capabilities.read import SnapshotLog
from connectors.sources.capabilities.stream import log_of
from tests.integration.conformance.subjects import SUBJECTS


@pytest.fixture(params=SUBJECTS)
def source(request):
    """A subject whose table has two rows, with `has_log` and `heals_gaps` as its source declares."""
    with ExitStack() as cleanup:
        subject = SUBJECTS[request.param](request, cleanup)
        with subject.open_source() as opened:
            subject.has_log = log_of(opened) is not None
            subject.heals_gaps = isinstance(log_of(opened), SnapshotLog)
        subject.insert(id=1, v="a")
        subject.insert(id=2, v="b")
        yield subject

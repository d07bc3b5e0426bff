"""How large a batch of PostgreSQL's messages grows."""

import pytest

from connectors.sources.postgres.stream import BATCH_BYTES, batch_limit
from connectors.types.sizes import CELL_BYTES


@pytest.mark.parametrize(("width", "message"), [(0, 18), (8, 150), (49, 1400), (49, 89), (1000, 1040), (1000, 3000)])
def test_a_batch_ends_at_its_most_bytes_or_its_most_values_and_no_sooner(width, message):
    count = 0
    while (limit := batch_limit(count * message, count, width)) > count * message:
        count = -(-limit // message)
    each = max(message, width * CELL_BYTES)
    assert abs(count * each - BATCH_BYTES) <= each

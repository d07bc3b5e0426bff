"""Tables with no key."""

import random

import pytest

from tests.support.keyless import KeylessModel, reads
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(1))
def test_random_changes_to_equal_rows_give_the_models_table_and_history(pipeline, seed):
    pipeline.db("CREATE TABLE n(a int, b text)")
    model = KeylessModel(pipeline, random.Random(seed), "{} LIMIT 1")
    pipeline.sync()
    for image in ("FULL", "MINIMAL", "NOBLOB"):
        pipeline.db(f"SET binlog_row_image = {image}")
        model.run(80)
        pipeline.sync()
        model.assert_followed()
    assert reads(pipeline) == ["first load."]

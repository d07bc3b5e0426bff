"""Random tables in every format, quoting, line end, nesting and mix of types.

- Every value is read back exactly, or the run is refused with a cause that the files have.
- Files with nothing ambiguous or broken in them are never refused, and broken ones always are.
"""

import datetime
import json
import random
from decimal import Decimal

import pytest

from tests.support.random_files import random_files
from tests.support.seeds import seeds


def is_same(found, written):
    """A column may have a wider type than one file gave it, or be text."""
    if found is None or written is None or isinstance(written, str):
        return found == written
    if isinstance(written, dict | list):
        found = json.loads(found, parse_float=Decimal) if isinstance(found, str) else found
        if isinstance(written, list):
            return isinstance(found, list) and len(found) == len(written) and all(map(is_same, found, written))
        return all(is_same(found.get(key), written.get(key)) for key in {*found, *written})
    if isinstance(written, bool):
        return found is written or found == str(written).lower()
    if isinstance(written, datetime.date):
        return datetime.datetime.fromisoformat(str(found)) == datetime.datetime.fromisoformat(str(written))
    return Decimal(str(found)) == Decimal(str(written))


@pytest.mark.parametrize("seed", seeds(4))
@pytest.mark.parametrize("is_wild", [False, True], ids=["plain", "wild"])
@pytest.mark.parametrize("formats", ["csv", "jsonl", "parquet", "jsonl parquet", "csv jsonl parquet"])
def test_random_files_are_read_exactly_or_refused_with_their_cause(pipes, monkeypatch, formats, is_wild, seed):
    rng = random.Random(f"{formats} {is_wild} {seed}")
    monkeypatch.setattr("connectors.sources.files.file_system._BLOCK_CHARACTERS", rng.choice([7, 200, 10**6]))
    written = random_files(rng, formats.split(), is_wild=is_wild)
    for name, content in written.files.items():
        pipes.write(f"in/{name}", content)
    steps = rng.choice([None, [{"filter": "id >= 0"}]])
    run = pipes.attempt(sources={"s": {"file": "in/**"}}, steps=steps, target={"table": "out.t"})
    if run.error:
        assert any(cause in str(run.error) for cause in written.causes), str(run.error)
        assert any(name in run.error.cause for name in written.files)
        return
    assert not written.is_broken
    found = [{name.lower(): value for name, value in row.items()} for row in pipes.table().to_pylist()]
    for row, expected in zip(sorted(found, key=lambda row: row["id"]), written.rows, strict=True):
        for name in {*row, *expected}:
            assert is_same(row.get(name), expected.get(name)), (name, row, expected)

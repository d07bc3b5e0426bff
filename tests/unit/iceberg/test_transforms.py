"""Our transforms of whole columns, against PyIceberg's of single values."""

import random
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg.transforms import parse_transform
from pyiceberg.types import IcebergType

from connectors.iceberg.partition_terms import Order, Partition, parse_order, parse_partition
from connectors.iceberg.transforms import transformed
from connectors.types.arrays import arrow_type
from tests.support.seeds import seeds

VALUES = {
    "int": lambda r: r.randint(-(2**30), 2**30),
    "long": lambda r: r.randint(-(2**62), 2**62) >> r.randrange(62),
    "decimal(38,2)": lambda r: Decimal(f"{r.choice([0, 127, 128, -128, -129, r.randint(-(10**37), 10**37)])}e-2"),
    "date": lambda r: r.randint(-700_000, 2_000_000) >> r.randrange(22),
    "time": lambda r: r.randrange(86_400_000_000),
    "timestamptz": lambda r: r.randint(-6 * 10**16, 2 * 10**17) >> r.randrange(58),
    "string": lambda r: "".join(r.choices("aé😀\0", k=r.randrange(12))),
    "binary": lambda r: r.randbytes(r.randrange(12)),
    "uuid": lambda r: r.randbytes(16),
}
TERMS = [Partition("", "bucket", 1000), Partition("", "truncate", 3)]
TERMS += [Partition("", unit) for unit in ("year", "month", "day", "hour")]


@pytest.mark.parametrize("seed", seeds(1))
def test_each_transform_of_each_type_agrees(seed):
    rng = random.Random(seed)
    for type_, term in [(type_, term) for type_ in VALUES for term in TERMS if not term.misfit(type_)]:
        values = [None if rng.random() < 0.05 else VALUES[type_](rng) for _ in range(500)]
        spelt = f"{term.transform}[{term.number}]" if term.number else term.transform
        theirs = parse_transform(spelt).transform(IcebergType.model_validate(type_))
        given = [uuid.UUID(bytes=each) if type_ == "uuid" and each else each for each in values[3:]]
        ours = transformed(pa.array(values, arrow_type(type_))[3:], term.transform, term.number)
        assert ours.to_pylist() == list(map(theirs, given)), (type_, term)


def test_terms_are_read_as_people_write_them():
    assert {parse_partition(each) for each in ("bucket(16, id)", " BUCKET( id,16 ) ", 'bucket(16,"id")')} == {
        Partition("id", "bucket", 16)
    }
    assert (parse_partition("months(at)"), parse_partition('"a(""b"')) == (Partition("at", "month"), Partition('a("b'))
    assert (parse_order("my col DESC"), parse_order('"desc"')) == (Order("my col", True), Order("desc"))
    for wrong in ("bucket(16", "id)", "bucket(id)", "bucket(0, id)", "month(3, at)", "week(at)", ""):
        with pytest.raises(ValueError, match="expected"):
            parse_partition(wrong)

import pyarrow as pa
import pytest

from connectors.types.batch import CascadeCheck
from tasks.landing.privacy import can_rewrite_exactly, may_merge_keys, protect_cascade_check, with_rules
from tasks.privacy.keys import Keyring
from tests.unit.selection.catalog import choose, table

T = table("t", "id v")


def selected(**rules):
    return choose([T], privacy={"public.t": rules} if rules else {}).datasets["public.t"]


def schema(**rules):
    return with_rules(T.layout, selected(**rules))


@pytest.mark.parametrize(("length", "must_be_proved"), [(25, True), (26, False)])
def test_a_key_of_short_tokens_must_be_proved_unique(length, must_be_proved):
    assert may_merge_keys(schema(id={"method": "tokenize", "length": length})) == must_be_proved
    assert not may_merge_keys(schema(v={"method": "tokenize", "length": 4}))


@pytest.mark.parametrize(
    ("old", "new", "is_exact"),
    [("keep", "mask", True), ("encrypt", "tokenize", True), ("tokenize", "encrypt", False), ("mask", "keep", False)],
)
def test_only_clear_or_encrypted_values_can_take_a_new_rule_without_a_reload(old, new, is_exact):
    assert can_rewrite_exactly(schema(v=old), schema(v=new)) == is_exact


def test_a_cascade_through_protected_text_cannot_be_checked_in_the_lake():
    values = pa.table({"id": ["a"], "v": ["b"]})
    check = CascadeCheck(dataset="public.t", schema=T.layout, values=values, position=1)
    assert protect_cascade_check(check, selected(), Keyring()) == values
    assert protect_cascade_check(check, selected(id="tokenize"), Keyring()) is None

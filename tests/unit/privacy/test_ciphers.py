"""Values that released lakes hold. Were one to change, their tokens would not join and their ciphertexts not open."""

import pyarrow as pa
import pytest

from tasks.privacy.ciphers import decrypted, encrypted, tokens
from tasks.privacy.keys import Key

KEY = Key(b"k" * 32)
KEYS = {"53d4db1ff4a2": KEY}
TEXTS = ["", "a", "sixteen bytes ok", "Zoë😀 has more than one block"]
TOKENS = [
    "22yjuavkszyxxx2u5xmdplmf6a",
    "oozcaknhf2wmaius72piwj37r2",
    "nybt4t33k4oy6kdmuwvsqz3qzi",
    "7t7nq3yzjr4d6xaoenet2ibi24",
]
CIPHERTEXTS = [
    "enc1d:53d4db1ff4a2:f926ff7829f0e1571501dd568ad7429e",
    "enc1d:53d4db1ff4a2:45b0662b148d426917df69bb313edc537c",
    "enc1d:53d4db1ff4a2:5be591277dfa3c68ace2f1ed73136d1f513b476d6a624933971db39daea4002b",
    "enc1d:53d4db1ff4a2:37720cedc61c85634bdadb5a26fcc21c6512c653051c436f"
    "28eb2edf01f13fe3202ccba7dd2f30551c0a8743271a9ee8",
]
RANDOM_CIPHERTEXTS = [
    "enc1r:53d4db1ff4a2:1249b0069e791640007d1fac5df76271bbae260d35912fd04d00f75cc5bba625",
    "enc1r:53d4db1ff4a2:3ff016ae748849f1cbc5531a7ce3e219a0f790913fde8126ad94e23c48f8cfb5ac",
]


def test_tokens_are_those_of_released_lakes():
    assert tokens(pa.array(TEXTS), KEY, 26).to_pylist() == TOKENS
    assert tokens(pa.array([""]), KEY, 64).to_pylist() == [TOKENS[0] + "52ie7xujebhgesluqbh55q2n3jmeulzbdu55yd"]


def test_ciphertexts_are_those_of_released_lakes():
    assert encrypted(pa.array(TEXTS), KEY, is_random=False).to_pylist() == CIPHERTEXTS
    assert decrypted(pa.array(CIPHERTEXTS + RANDOM_CIPHERTEXTS), KEYS).to_pylist() == TEXTS + TEXTS[:2]


def test_the_empty_value_is_authenticated_like_any_other():
    made_up = ["enc1d:53d4db1ff4a2:" + "00" * 16, "enc1r:53d4db1ff4a2:" + "00" * 32]
    assert decrypted(pa.array([CIPHERTEXTS[0], *made_up]), KEYS).to_pylist() == ["", None, None]


def test_equal_values_get_different_random_ciphertexts():
    assert len(encrypted(pa.array(["a"] * 5), KEY, is_random=True).unique()) == 5


@pytest.mark.parametrize("values", [[], [None], ["a", None, "a"], [str(n) for n in range(17_000)]], ids=len)
@pytest.mark.parametrize("is_random", [True, False])
def test_each_value_keeps_its_place_and_null_stays_null(values, is_random):
    text = pa.array(values, pa.string())
    assert decrypted(encrypted(text, KEY, is_random=is_random), KEYS) == text
    assert tokens(text, KEY, 26).is_null() == text.is_null()

"""What each privacy method makes of a column, and that the docs' recipes give the same."""

import datetime
import os
import random
from decimal import Decimal

import pyarrow as pa
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.cmac import CMAC
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import ValidationError

from connectors.errors import LakehouseError
from connectors.types.arrays import arrow_type
from tasks.privacy.ciphers import decrypted
from tasks.privacy.keys import Key, Keyring, KeySettings
from tasks.privacy.methods import as_text, protected
from tasks.privacy.rules import Protection, Rule

LENGTHS = [*range(1, 70), 511, 512, 513, 5000]
TEXTS = ["".join(random.Random(length).choices("abc é😀", k=length)) for length in LENGTHS] + ["x" * n for n in LENGTHS]


def protect(values, type_="string", **rule):
    keyring = Keyring()
    protection = Protection.model_validate_json(Rule(**rule).bound(keyring))
    # Sliced, since Arrow's offsets are easy to overlook.
    array = pa.array([None, *values], arrow_type(type_))[1:]
    result = protected(as_text(array, type_), type_, protection, keyring)
    assert result.type == arrow_type(protection.type_for(type_))
    return result.to_pylist()


def secret_for(purpose):
    return HKDF(SHA256(), 64, None, f"lakehouse {purpose}".encode()).derive(os.environ["LAKEHOUSE_KEY"].encode())


@pytest.mark.parametrize(
    ("rule", "values", "expected"),
    [
        ({"keep_last": 4}, ["7894561234", None, ""], ["******1234", None, ""]),
        ({"keep_first": 1, "keep_last": 1, "character": "•"}, ["Zoë😀ü"], ["Z•••ü"]),
        ({"keep_first": 2, "keep_last": 2}, ["1234", "12", "12345"], ["****", "**", "12*45"]),
        ({}, ["abc", None], ["***", None]),
    ],
)
def test_a_mask_never_shows_a_whole_value(rule, values, expected):
    assert protect(values, method="mask", **rule) == expected


def test_other_types_are_protected_by_their_text_and_lists_by_element():
    assert protect([7894561234], "long", method="mask", keep_last=4) == ["******1234"]
    assert protect([datetime.date(1990, 5, 6)], "date", method="mask", keep_first=4) == ["1990******"]
    assert protect([Decimal("12.50")], "decimal(5,2)", method="mask", keep_last=3) == ["**.50"]
    assert protect([[12, None], None, []], "list<int>", method="mask") == [["**", None], None, []]
    assert protect([42], "int", method="tokenize") == protect(["42"], method="tokenize")


def test_a_constant_keeps_the_type_that_can_hold_it():
    assert protect([5, None], "int", method="constant", value="0") == [0, None]
    assert protect([5, None], "int", method="constant", value="protected") == ["protected", None]
    assert protect([5], "int", method="nullify") == [None]


def test_a_regex_replaces_every_match_and_does_not_backtrack():
    assert protect(["a1@x.io b2@y.io"], method="regex", pattern=r"\w+(@\S+)", replacement=r"*\1") == ["*@x.io *@y.io"]
    assert protect(["a" * 5000], method="regex", pattern="(a+)+b") == ["a" * 5000]


def test_a_token_is_what_the_docs_say_it_is():
    def token(text):
        mac = CMAC(algorithms.AES(secret_for("tokenize")[:32]))
        mac.update(text.encode())
        start = bytearray(mac.finalize())
        start[8] &= 0x7F
        start[12] &= 0x7F
        stream = Cipher(algorithms.AES(secret_for("tokenize")[32:]), modes.CTR(bytes(start))).encryptor()
        return "".join("abcdefghijklmnopqrstuvwxyz234567"[byte % 32] for byte in stream.update(bytes(40)))

    assert protect(["", *TEXTS, None], method="tokenize", length=40) == [*map(token, ["", *TEXTS]), None]


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_library_itself_decrypts_what_we_encrypt(deterministic):
    first, second = (protect(TEXTS, method="encrypt", deterministic=deterministic) for _ in range(2))
    assert [a == b for a, b in zip(first, second, strict=True)] == [deterministic] * len(TEXTS)
    for text, ciphertext in zip(TEXTS, first, strict=True):
        sealed = bytes.fromhex(ciphertext.split(":")[2])
        arguments = (sealed, None) if deterministic else (sealed[16:], [sealed[:16]])
        assert AESSIV(secret_for("encrypt")).decrypt(*arguments).decode() == text


def test_only_what_is_unaltered_is_decrypted_and_only_with_its_key():
    good = [*protect(["", *TEXTS], method="encrypt"), *protect(["a"], method="encrypt", deterministic=True)]
    altered = [each[:-1] + "01"[each[-1] == "0"] for each in good]
    keys = Keyring().known()
    assert decrypted(pa.array([*good, None, "enc1d:"]), keys).to_pylist() == ["", *TEXTS, "a", None, None]
    assert decrypted(pa.array(altered), keys).null_count == len(good)
    assert decrypted(pa.array(good), dict.fromkeys(keys, Key(b"another"))).null_count == len(good)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"method": "mask", "length": 5}, "mask takes character, keep_first, keep_last"),
        ({"method": "constant"}, "expected value"),
        ({"method": "regex", "pattern": "(?=a)"}, "RE2"),
        ({"method": "regex", "pattern": "a", "replacement": r"\1"}, "RE2"),
    ],
)
def test_a_rule_that_does_not_fit_its_method_is_refused(rule, message):
    with pytest.raises(ValidationError, match=message):
        Rule(**rule)


def test_a_key_file_is_the_same_however_it_was_saved_and_a_short_one_is_refused(tmp_path):
    def fingerprint(content):
        (tmp_path / "key").write_bytes(content)
        return Keyring({"k": KeySettings(file=str(tmp_path / "key"))}).current("k").fingerprint

    assert fingerprint(b"k" * 32) == fingerprint(b"\xef\xbb\xbf" + b"k" * 32 + b"\r\n") != fingerprint(b"j" * 32)
    with pytest.raises(LakehouseError, match="32 to 4096 characters"):
        fingerprint(b"hunter2")

"""Names that are safe in every catalog."""

import hashlib
import re
import unicodedata
from collections.abc import Collection

from connectors.sql.quoting import qualified_name

CHANGES, HISTORY = "__changes", "__history"
_LONGEST = 100
_PLAIN = rf"[a-z0-9_]{{1,{_LONGEST}}}"


def safe_name(name: str) -> str:
    """Lower case, without accents, and with `_` for each run of other characters."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[^a-z0-9_]+", "_", letters.lower())[:_LONGEST]


def is_plain(namespace: str, table: str) -> bool:
    return safe_name(namespace) == namespace and safe_name(table) == table


def target_name(onboarding: str, namespace: str, table: str, taken: Collection[str]) -> str:
    """A dataset's current table. It gets a suffix if its name would be unclear or another's."""
    prefix, name = f"{_lake_namespace(onboarding, namespace)}.", _trimmed(table)
    if prefix + name in taken or name.endswith((CHANGES, HISTORY)) or not name.strip("_"):
        digest = hashlib.sha256(qualified_name(namespace, table).encode()).hexdigest()[:8]
        return f"{prefix}{name or 't'}_{digest}"
    return prefix + name


def interim_name(target: str, owner: str) -> str:
    """Where an owner's table waits while another still has the name that it is to take."""
    return f"{target.partition('.')[0]}.renaming_{hashlib.sha256(owner.encode()).hexdigest()[:12]}"


def check_target(text: str) -> str:
    if not re.fullmatch(rf"({_PLAIN}\.)?{_PLAIN}", text) or text.endswith((CHANGES, HISTORY)):
        raise ValueError(
            "expected table or namespace.table in lower-case letters, digits and _, "
            f"not ending in {CHANGES} or {HISTORY}"
        )
    return text


def named_target(onboarding: str, namespace: str, given: str) -> str:
    """The table that the `table` setting names."""
    return given if "." in given else f"{_lake_namespace(onboarding, namespace)}.{given}"


def _lake_namespace(onboarding: str, namespace: str) -> str:
    return _trimmed(f"{onboarding}_{namespace}" if namespace else onboarding)


def _trimmed(name: str) -> str:
    """S3 Tables wants a letter or a digit at each end."""
    return name if safe_name(name) == name else safe_name(name).strip("_")

"""The user's keys: where each is read from, and noticing one that is not the key that the lake was written with."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from connectors.errors import LakehouseError, keep_secret
from connectors.object_store.store import ObjectStore
from connectors.settings import Folder, Settings, as_list
from tasks.documents import Document, read_document, write_document

DEFAULT_KEY, DEFAULT_VARIABLE = "default", "LAKEHOUSE_KEY"
_SHORTEST, _LONGEST = 32, 4096
_MAKE_ONE = "To make one: openssl rand -hex 32. Keep a copy: without it, nothing can be decrypted."


class KeyPlace(Settings):
    """Where a key is read from: a variable or a file."""

    env: str | None = Field(
        default=None, pattern=r"^[A-Z_][A-Z0-9_]{0,62}$", description="The name of a variable that holds the key."
    )
    file: Folder | None = Field(default=None, description="A file that holds the key.")

    @model_validator(mode="after")
    def _is_one_place(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError("expected either env: VARIABLE or file: PATH")
        return self


class KeySettings(KeyPlace):
    """One entry under `keys`: where the key is, and where the ones that it replaces are."""

    previous: Annotated[list[KeyPlace], BeforeValidator(as_list)] = Field(
        default_factory=list, description="The keys that this one replaces."
    )


@dataclass(frozen=True)
class Key:
    """A user's secret, from which the keys for tokens and ciphertexts are derived."""

    secret: bytes = field(repr=False)

    def derived(self, purpose: str, length: int) -> bytes:
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        return HKDF(SHA256(), length, salt=None, info=f"lakehouse {purpose}".encode()).derive(self.secret)

    @cached_property
    def fingerprint(self) -> str:
        return self.derived("fingerprint", 6).hex()


@dataclass(frozen=True)
class Keyring:
    """A project's keys, by name. Each is read once, when it is first needed."""

    settings: Mapping[str, KeySettings] = field(default_factory=dict)
    _read: dict[str, list[Key]] = field(default_factory=dict, compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """Another machine has neither our variables nor our files."""
        self.known()
        return vars(self)

    def current(self, name: str) -> Key:
        return self.versions(name)[0]

    def version(self, name: str, fingerprint: str) -> Key:
        for key in self.versions(name):
            if key.fingerprint == fingerprint:
                return key
        raise LakehouseError(
            f"The key {name} is not the one that the lake was written with, whose fingerprint is {fingerprint}.",
            f"Restore that key. To rotate it, list the old one under keys.{name}.previous. "
            "If it is lost, give the new key another name.",
        )

    def versions(self, name: str) -> list[Key]:
        """The current one first."""
        if name not in self._read:
            settings = self.settings.get(name, KeySettings(env=DEFAULT_VARIABLE) if name == DEFAULT_KEY else None)
            if settings is None:
                raise LakehouseError(f"There is no key {name}.", f"Add it to the project file: keys: {{{name}: ...}}.")
            self._read[name] = [_read_key(name, place) for place in (settings, *settings.previous)]
        return self._read[name]

    def known(self) -> dict[str, Key]:
        """All that can be read, by fingerprint."""
        for name in (DEFAULT_KEY, *self.settings):
            with suppress(LakehouseError):
                self.versions(name)
        return {key.fingerprint: key for keys in list(self._read.values()) for key in keys}


class _KeyRecord(Document, frozen=True):
    fingerprint: str


def require_recorded(keyring: Keyring, names: Iterable[str], store: ObjectStore, *, dry_run: bool = False) -> None:
    """Raise unless each key is the one that the lake knows by that name, or replaces it. Then put it on record."""
    for name in sorted(set(names)):
        place, record = f"_keys/{name}.json", _KeyRecord(fingerprint=keyring.current(name).fingerprint)
        if not dry_run and store.read(place) is None:
            store.create(place, record.model_dump_json().encode())
        if (known := read_document(store, place, _KeyRecord) or record).fingerprint != record.fingerprint:
            keyring.version(name, known.fingerprint)
            if not dry_run:
                write_document(store, place, record)


def _read_key(name: str, place: KeyPlace) -> Key:
    where = place.file or f"the environment variable {place.env}"
    try:
        if place.file:
            with Path(place.file).open(encoding="utf-8-sig") as file:
                text = file.read(_LONGEST + 1).strip()
        else:
            text = os.environ[place.env or ""].strip()
    except (OSError, KeyError, UnicodeError) as error:
        reason = "it is not set" if isinstance(error, KeyError) else getattr(error, "strerror", "it is not UTF-8 text")
        raise LakehouseError(f"The key {name} cannot be read from {where}: {reason}.", _MAKE_ONE) from None
    if not _SHORTEST <= len(text) < _LONGEST:
        raise LakehouseError(f"The key {name}, in {where}, must have {_SHORTEST} to {_LONGEST} characters.", _MAKE_ONE)
    keep_secret(text)
    return Key(text.encode())

from urllib.parse import quote

import msgspec
import requests

from connectors.errors import LakehouseError, TransientError
from connectors.sources.kafka.client import TIMEOUT
from connectors.sources.kafka.fields import UndecodableError
from connectors.sources.kafka.url import RegistryAddress

_NO_SUCH_SCHEMA = (40401, 40402, 40403)


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    schema: str | None = None
    schema_type: str = "AVRO"
    references: list[_Reference] = []
    error_code: int = msgspec.field(default=0, name="error_code")


class SchemaRegistry:
    """The client of one schema registry that has Confluent's REST interface."""

    def __init__(self, name: str, address: RegistryAddress) -> None:
        self._name = f"The schema registry of {name}, at {address.url},"
        self._address = address

    def schema(self, number: int) -> tuple[str, list[str]]:
        """Its kind, such as AVRO, and its texts. Each text comes after those that it refers to, so its own is last."""
        answer, texts = self._get(f"schemas/ids/{number}"), dict[_Reference, str]()
        self._gather(answer, texts)
        return answer.schema_type, [*texts.values(), answer.schema or ""]

    def _gather(self, answer: _Answer, texts: dict[_Reference, str]) -> None:
        for each in answer.references:
            if each not in texts:
                referred = self._get(f"subjects/{quote(each.subject, safe='')}/versions/{each.version}?deleted=true")
                self._gather(referred, texts)
                texts[each] = referred.schema or ""

    def _get(self, path: str) -> _Answer:
        address = self._address
        try:
            response = requests.get(
                f"{address.url}/{path}", auth=address.credentials, verify=address.authority or True, timeout=TIMEOUT
            )
        except OSError as error:
            raise TransientError(
                f"{self._name} cannot be reached: {type(error).__name__}.", "Check registry and registry-ca in the URL."
            ) from None
        if response.status_code in (401, 403):
            raise LakehouseError(f"{self._name} refused us.", "Give registry=https://user:${PASSWORD}@host in the URL.")
        try:
            answer = msgspec.json.decode(response.content, type=_Answer)
        except msgspec.DecodeError:
            answer = _Answer()
        # Any other 404 may be a proxy's, or a wrong path's, and is no fault of the message.
        if answer.error_code in _NO_SUCH_SCHEMA:
            raise UndecodableError("the registry does not have the schema that it names")
        if answer.schema is None:
            raise TransientError(
                f"{self._name} gave no schema, with the status {response.status_code}.",
                "Check registry in the URL, and the registry's own log.",
            )
        return answer

"""What every part's settings model has in common."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from connectors.types.date_formats import strftime_format
from connectors.types.schema import parse_type

_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_SQL_NAMES = {
    **dict.fromkeys(("text", "varchar", "str"), "string"),
    "integer": "int",
    "bigint": "long",
    "numeric": "decimal",
    "bool": "boolean",
    "datetime": "timestamp",
    "number": "double",
}
NAME_PATTERN = "[A-Za-z][A-Za-z0-9_-]{0,62}"
_AMOUNT = r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*"


class Settings(BaseModel):
    """A section of the project file. Each field needs a `description`, which editors show from the JSON Schema."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)
    short: ClassVar[str | None] = None
    """The key whose value may stand for the whole mapping."""

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, value: object) -> object:
        return {cls.short: value} if cls.short and isinstance(value, str) else value


def parse_duration(text: str) -> float:
    """Seconds, from text such as `5s`, `10 minutes` or `1h30m`."""
    spelt = text.strip().lower()
    amounts = re.findall(_AMOUNT, spelt) if re.fullmatch(f"(?:{_AMOUNT})+", spelt) else []
    if not amounts or any(unit not in _UNITS for _, unit in amounts):
        raise ValueError("expected a length of time with its unit, such as 500ms, 5s, 10m, 1h or 7d")
    seconds: float = sum(float(number) * _UNITS[unit] for number, unit in amounts)
    if seconds <= 0:
        raise ValueError("expected a length of time above zero")
    return seconds


def as_list(value: object) -> Any:
    """One item may stand for a list of it."""
    return [value] if isinstance(value, str | dict) else value


def parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    """For text that `parse` must accept, and that is kept as it is written."""

    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def plain_name(text: str) -> str:
    if not re.fullmatch(NAME_PATTERN, text):
        raise ValueError("expected a name of up to 63 letters, digits, _ and -, starting with a letter")
    return text


def _tag(text: str) -> str:
    if not re.fullmatch(r"[^,\x00-\x1f]{1,100}", text.strip()):
        raise ValueError("expected a tag of up to 100 characters, with no comma. Write several as [a, b]")
    return text.strip()


def _encoding(text: str) -> str:
    try:
        "".encode(text).decode(text)
        "a".encode(text)
    except (LookupError, ValueError):
        raise ValueError("expected an encoding, such as utf-8, windows-1252 or utf-16") from None
    return text


def _type(text: str) -> str:
    """An Iceberg type, which may be given by its name in SQL."""
    return parse_type(re.sub(r"[a-z]+", lambda word: _SQL_NAMES.get(word[0], word[0]), text.lower()))


def as_seconds(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


def _from_project_folder(text: str, info: ValidationInfo) -> str:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return str((folder / Path(text).expanduser()).resolve())


def _location(text: str, info: ValidationInfo) -> str:
    if re.search("[?#]", text):
        raise ValueError("expected a location without ? or #, which Iceberg's readers take for URL syntax")
    if text.startswith("s3://"):
        if not re.fullmatch(r"s3://[A-Za-z0-9._-]+(/.*)?", text):
            raise ValueError("expected s3://bucket/prefix")
        return text.rstrip("/")
    path = text.removeprefix("file://")
    if "://" in path or not path.strip():
        raise ValueError("expected a folder or s3://bucket/prefix")
    path = _from_project_folder(path, info)
    if re.search("[?#]", path):
        raise ValueError(f"expected a folder without ? or # in its path, which {path} has")
    return path


Name = Annotated[str, AfterValidator(plain_name)]
Tags = Annotated[list[Annotated[str, AfterValidator(_tag)]], BeforeValidator(as_list)]
Type = Annotated[str, AfterValidator(_type)]
Encoding = Annotated[str, AfterValidator(_encoding)]
DateFormat = Annotated[str, AfterValidator(strftime_format)]
Separator = Annotated[str, BeforeValidator(lambda text: "\t" if text in ("tab", r"\t") else text)]
Duration = Annotated[float, BeforeValidator(as_seconds)]
Folder = Annotated[str, AfterValidator(_from_project_folder)]
Location = Annotated[str, AfterValidator(_location)]
"""An absolute path or an s3:// URL."""

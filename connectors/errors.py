"""Errors that name the thing, the cause and the remedy, and never a secret or a row's value."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

_secrets: set[str] = set()

# These libraries' messages describe files and requests. Others, such as Arrow's, quote values.
_SAFE_MESSAGES = ("botocore", "boto3", "pyiceberg", "requests", "urllib3", "sqlalchemy", "sqlite3")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)\S+@")
_LONGEST_MESSAGE = 500
_DIAGNOSIS = "lakehouse_problem"


class LakehouseError(Exception):
    """A fault that we can explain."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n{remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class PassingError(LakehouseError):
    """A fault that is likely to be gone at the next attempt."""


class FatalError(LakehouseError):
    """A fault after which trying again could do harm, so the task stops."""


class Problem(BaseModel, frozen=True):
    """An error as it is stored and shown."""

    cause: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()


def keep_secret(value: str | None) -> None:
    """Have `redact` hide this value from now on."""
    if value:
        _secrets.add(value)


def secrets() -> list[str]:
    """For another process, which must hide them too."""
    return list(_secrets)


def redact(text: str) -> str:
    """Hide known secrets in a message that another library wrote."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def first_line(error: BaseException) -> str:
    """Of another library's message, without secrets. A proxy's error page can be one long line."""
    line = redact(str(error)).strip().partition("\n")[0]
    return _URL_PASSWORD.sub(r"\1***@", line)[:_LONGEST_MESSAGE]


@contextmanager
def diagnosing(diagnose: Callable[[Exception], Problem | None]) -> Iterator[None]:
    """Tell `explain` what an error in this block means. Its class stays, so it is caught and retried as before."""
    try:
        yield
    except Exception as error:
        if not getattr(error, _DIAGNOSIS, None):
            setattr(error, _DIAGNOSIS, diagnose(error))
        raise


def explain(error: BaseException) -> Problem:
    """Describe any exception in words that are safe to log and store."""
    if isinstance(error, LakehouseError):
        return Problem(cause=error.cause, remedy=error.remedy)
    if isinstance(diagnosis := getattr(error, _DIAGNOSIS, None), Problem):
        return diagnosis
    kind = type(error)
    if isinstance(error, OSError) or kind.__module__.startswith(_SAFE_MESSAGES):
        return Problem(
            cause=f"The lake could not be read or written: {kind.__name__}: {first_line(error)}",
            remedy="Check the lake's location, catalog, credentials and free space.",
        )
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    trail = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return Problem(
        cause=f"Unexpected {kind.__name__} at {trail}.",
        remedy="This is a fault in lakehouse: please report it with this message.",
    )


def in_plain(error: Exception) -> LakehouseError:
    """One that is retried as this one is, and is safe to send to another process and to log there."""
    problem = explain(error)
    kind = next((each for each in (FatalError, PassingError, LakehouseError) if isinstance(error, each)), PassingError)
    return kind(problem.cause, problem.remedy)

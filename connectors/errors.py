"""Errors that name the thing, the cause and the remedy, and never a secret or a row's value."""

import errno
import os
import re
import shlex
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from difflib import get_close_matches
from json import JSONDecodeError
from pathlib import Path

from pydantic import BaseModel

from connectors.local_faults import OUT_OF_SPACE, LocalFolder, folder_of, is_out_of_files

_secrets: set[str] = set()

# These libraries' messages describe files and requests. Others, such as Arrow's, quote values.
_SAFE_MESSAGES = ("botocore", "boto3", "pyiceberg", "requests", "urllib3", "sqlalchemy", "sqlite3")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)\S+@")
_LONGEST_MESSAGE = 500
_DIAGNOSIS = "lakehouse_problem"
# What a mistake in a program raises, in Python and in any database driver. Classes go by name, to import no driver.
_MISTAKES = {
    *("ArithmeticError", "AssertionError", "AttributeError", "ImportError", "LookupError", "NameError"),
    *("RuntimeError", "StopIteration", "TypeError", "ValueError", "DataError", "InternalError", "ProgrammingError"),
}
_CLIENTS = {
    *("boto3", "botocore", "kafka", "psycopg", "pyiceberg", "pymysql", "ray", "requests", "smbprotocol"),
    *("snowflake", "sqlalchemy", "urllib3"),
}
"""These talk to servers, and raise almost anything when one is cut off or answers with nonsense."""
_MISUSES = {"DataError", "ImportError", "NameError", "ProgrammingError", "TypeError"}
"""What is our mistake even when a client raises it."""
_OWN = {"connectors", "lakehouse", "tasks"}
_LAKE = "The lake", "Check the lake's location, catalog, credentials and free space."
_PARTIES = {
    "connectors.sources": ("The source", "Check that it is up and can be reached."),
    "connectors.targets": ("The target", "Check that it is up and can be reached."),
    **dict.fromkeys(("connectors.iceberg", "connectors.object_store", "pyiceberg", "tasks.documents"), _LAKE),
    **{f"tasks.{each}": _LAKE for each in ("landing_zone", "storage", "tables", "maintenance", "forget")},
}
"""What each package talks to, and what to check when that fails."""


class LakehouseError(Exception):
    """A fault that we can explain."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n{remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class TransientError(LakehouseError):
    """A fault that is likely to be gone at the next attempt."""


class FatalError(LakehouseError):
    """A fault after which trying again could do harm, so the task stops."""


class Problem(BaseModel, frozen=True):
    """An error as it is stored and shown."""

    cause: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()


def keep_secret(*values: str | None) -> None:
    """Have `redact` hide these values from now on."""
    _secrets.update(filter(None, values))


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
    if shortage := _shortage(error):
        return shortage
    if isinstance(error, LakehouseError):
        return Problem(cause=error.cause, remedy=error.remedy)
    if isinstance(diagnosis := getattr(error, _DIAGNOSIS, None), Problem):
        return diagnosis
    if isinstance(error, OSError) and (problem := _file_problem(error)):
        return problem
    if _is_input_or_output(error):
        party, remedy = _party(error)
        cause = f"{party} could not be read or written: {type(error).__name__}: {first_line(error)}"
        return Problem(cause=cause, remedy=remedy)
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    trail = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return Problem(
        cause=f"Unexpected {type(error).__name__} at {trail}.",
        remedy="This is a fault in lakehouse: please report it with this message.",
    )


def is_transient(error: BaseException) -> bool:
    """Whether the next attempt may well work. It will not after a mistake of ours, such as a TypeError."""
    if isinstance(error, LakehouseError):
        return isinstance(error, TransientError)
    if _is_input_or_output(error) or getattr(error, _DIAGNOSIS, None) or _shortage(error):
        return True
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if isinstance(error, BrokenExecutor | JSONDecodeError) or (_is_from_a_client(error) and not kinds & _MISUSES):
        return True
    return not kinds & _MISTAKES


def in_plain(error: Exception) -> LakehouseError:
    """One that is retried as this one is, and is safe to send to another process and to log there."""
    problem = explain(error)
    kind = FatalError if isinstance(error, FatalError) else TransientError if is_transient(error) else LakehouseError
    return kind(problem.cause, problem.remedy)


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    """The remedy for a name that is not `known`."""
    close = get_close_matches(name, known, 1)
    return f"Did you mean {close[0]}?" if close else otherwise


def require_all(*checks: Callable[[], object]) -> None:
    """Run every check, so that one attempt tells a person all that they have to mend."""
    faults = []
    for check in checks:
        try:
            check()
        except (TransientError, FatalError):
            raise
        except LakehouseError as fault:
            faults.append(fault)
    if faults:
        raise LakehouseError("\n\n".join([*map(str, faults[:-1]), faults[-1].cause]), faults[-1].remedy)


def how_to_install(extra: str) -> str:
    """The remedy for a missing optional dependency."""
    return f"In lakehouse's clone, run {shlex.quote(sys.executable)} -m pip install '.[{extra}]'"


def full_disk(folder: LocalFolder, reason: str = os.strerror(errno.ENOSPC)) -> Problem:
    return Problem(
        cause=f"{folder.role} at {folder.path} cannot be written, as its disk is full: {reason}.",
        remedy="Free some space there, or enlarge the disk. Nothing is lost meanwhile.",
    )


def _shortage(error: BaseException) -> Problem | None:
    """What this process has run out of, whichever file or server it was busy with."""
    is_own_finding = isinstance(error, FatalError) or (isinstance(error, LakehouseError) and not error.__context__)
    if not is_own_finding and is_out_of_files(error):
        return Problem(
            cause="Too many open files: lakehouse has reached the limit for its process.",
            remedy="Raise it, with ulimit -n or systemd's LimitNOFILE, and start lakehouse again.",
        )
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return Problem(cause="lakehouse ran out of memory.", remedy="Give it more, or lower load_workers.")
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        return Problem(
            cause="lakehouse could not start a thread.",
            remedy="Raise the limit on its threads, with ulimit -u or systemd's TasksMax, or give it more memory.",
        )
    return None


def _file_problem(error: OSError) -> Problem | None:
    """None unless the error is known to be about a file of this machine."""
    folder, reason = folder_of(error), os.strerror(error.errno) if error.errno else first_line(error)
    if folder and error.errno in OUT_OF_SPACE:
        return full_disk(folder, reason)
    if folder:
        return Problem(
            cause=f"{folder.role} could not be read or written: {type(error).__name__}: {first_line(error)}",
            remedy=f"Check {folder.setting}, and the disk and the permissions of {folder.path}.",
        )
    if error.filename:
        cause = redact(f"{error.filename} could not be read or written: {reason}.")
        return Problem(cause=cause, remedy="Check that path, its permissions and its disk.")
    if error.errno in OUT_OF_SPACE:
        # Each write to the lake names its file, so this was scratch space.
        return Problem(
            cause=f"A temporary file could not be written: {reason}.",
            remedy="Free some space in the cache (lake.cache) and in the temporary folder (TMPDIR).",
        )
    return None


def _is_input_or_output(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.startswith(_SAFE_MESSAGES)


def _is_from_a_client(error: BaseException) -> bool:
    """Whether it came out of a client, and not out of code of ours that the client had called."""
    packages = [module.partition(".")[0] for module in _modules(error)]
    return next((each in _CLIENTS for each in packages if each in _CLIENTS or each in _OWN), False)


def _modules(error: BaseException) -> list[str]:
    """That of its class, and then those that it came up through, innermost first."""
    frames = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return [type(error).__module__, *reversed(frames)]


def _party(error: BaseException) -> tuple[str, str]:
    """What we were talking to, judged by the innermost package on the error's way up that talks to one thing."""
    for module in _modules(error):
        for package, party in _PARTIES.items():
            if f"{module}.".startswith(f"{package}."):
                return party
    return "A file or connection", "Check this machine's disks and network."

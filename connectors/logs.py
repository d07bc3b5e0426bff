"""Logs go to standard error: readable on a terminal, JSON otherwise."""

import logging
import sys
from contextlib import suppress

import structlog

logger = structlog.get_logger()


class _StandardError:
    """Looks up the stream at each call, since a progress display replaces it."""

    def info(self, line: str) -> None:
        # A log on a full disk must not stop the task that tried to say so.
        with suppress(OSError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    debug = warning = error = info


def configure_logs(level: int = logging.INFO) -> None:
    if sys.stderr.isatty():
        rendering: list[structlog.typing.Processor] = [
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(pad_level=False),
        ]
    else:
        rendering = [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer(ensure_ascii=False)]
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StandardError(),
    )
    # Other libraries' messages can quote URLs and values. What matters reaches us as an exception.
    logging.getLogger().addHandler(logging.NullHandler())

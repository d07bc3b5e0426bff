"""Proving that a slot which is behind us still leads to what we landed.

A server that was restored from a copy of its files keeps its identity, its timeline and its slots,
and then writes other transactions at positions that we have already passed.
"""

import numpy as np

from connectors.sources.postgres import pgoutput
from connectors.sources.postgres.pgoutput import Messages
from connectors.sources.postgres.replication import Receiver
from connectors.types.batch import Position

_BUFFER_BYTES = 8 << 20


def resume_token_of(position: Position, time: int) -> str:
    """A transaction, by where and when it committed."""
    return f"{position}@{time}"


def replays_to(receiver: Receiver, start: Position, position: Position, resume_token: str | None) -> bool:
    """Whether the last transaction from `start` to `position` is the one that we saw there."""
    expected = resume_token if resume_token and int(resume_token.partition("@")[0]) >= start else None
    last = None
    while True:
        messages = _receive(receiver)
        begins = messages.bodies[messages.kinds == pgoutput.BEGIN]
        commits, times = messages.integers(begins, ">i8"), messages.integers(begins + 8, ">i8")
        if earlier := np.count_nonzero(commits < position):
            last = resume_token_of(int(commits[earlier - 1]), int(times[earlier - 1]))
        if earlier < len(commits) or messages.reached(len(messages.kinds)) >= position:
            return last == expected


def _receive(receiver: Receiver) -> Messages:
    buffer = bytearray()
    ends: list[int] = []
    receiver.receive(buffer, ends, _BUFFER_BYTES, lambda: bool(ends))
    return Messages(buffer + pgoutput.PADDING, np.array(ends, np.int64))

"""Our only uses of PyMySQL's private interface. pyproject.toml caps its version for their sake."""

import socket
from typing import Any


def send_command(connection: Any, command: int, payload: bytes) -> socket.socket:
    """Send a command, and give the socket on which its answer will come, unread."""
    connection._execute_command(command, payload)
    answer: socket.socket = connection._sock
    return answer


def lift_read_timeout(connection: Any) -> None:
    connection._read_timeout = None


def result_fields(cursor: Any) -> list[Any]:
    """The last result's columns, with the flags and character set that `cursor.description` leaves out."""
    return list(cursor._result.fields)

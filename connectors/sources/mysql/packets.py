"""A command's answer as raw packets, read many at a time. PyMySQL's own reader costs several calls for each."""

import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pymysql
from pymysql.err import raise_mysql_exception

from connectors.sources.mysql.connection import SILENCE_LIMIT
from connectors.sources.mysql.driver_internals import send_command

_RECEIVE_BYTES = 1 << 20
_LONGEST = 0xFFFFFF
"""A packet of this length goes on in the next."""
_END, _ERROR = 0xFE, 0xFF
_HEADER = struct.Struct("<I")


def is_end(packet: bytes) -> bool:
    return len(packet) < 9 and packet[:1] == bytes([_END])


class Packets:
    """The server's answer to one command, read from the socket as raw packets."""

    def __init__(self, connection: Any, command: int, payload: bytes, is_working: Callable[[], bool] = bool) -> None:
        """`is_working` is asked, after a long silence, whether to go on waiting."""
        self._socket = send_command(connection, command, payload)
        self._timeout = self._socket.gettimeout()
        self._is_working = is_working
        self._buffer = bytearray()
        self._begun: list[bytes] = []
        self._heard_at = time.monotonic()
        self._error: bytes | None = None
        self.received_bytes = 0

    def receive(self, wait: float) -> list[bytes]:
        """The packets that are whole by now. An error is raised once all before it have been given."""
        if self._error:
            raise_mysql_exception(self._error)
        try:
            self._socket.settimeout(wait)
            data = self._socket.recv(_RECEIVE_BYTES)
        except TimeoutError:
            self._require_alive()
            return []
        except OSError:
            data = b""
        if not data:
            raise pymysql.OperationalError(2013, "the connection was lost")
        self._heard_at = time.monotonic()
        self._buffer += data
        self.received_bytes += len(data)
        packets = self._whole_packets()
        if packets and packets[-1][:1] == bytes([_ERROR]):
            self._error = packets.pop()
        return packets

    def finish(self) -> None:
        """Give the connection back to PyMySQL, once the answer has been read to its end."""
        self._socket.settimeout(self._timeout)

    def interrupt(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _require_alive(self) -> None:
        if time.monotonic() - self._heard_at > SILENCE_LIMIT:
            if not self._is_working():
                raise pymysql.OperationalError(2013, f"the connection has been silent for {SILENCE_LIMIT:.0f} seconds")
            self._heard_at = time.monotonic()

    def _whole_packets(self) -> list[bytes]:
        length, header = len(self._buffer), _HEADER.unpack_from
        if length < 4 or length < 4 + (header(self._buffer)[0] & _LONGEST):
            return []
        data, packets, at = bytes(self._buffer), [], 0
        while at + 4 <= length and (end := at + 4 + (size := header(data, at)[0] & _LONGEST)) <= length:
            if size == _LONGEST:
                self._begun.append(data[at + 4 : end])
            elif self._begun:
                packets.append(b"".join([*self._begun, data[at + 4 : end]]))
                self._begun.clear()
            else:
                packets.append(data[at + 4 : end])
            at = end
        del self._buffer[:at]
        return packets

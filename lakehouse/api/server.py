"""Listening, and the link that signs in."""

import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

import uvicorn

from connectors.errors import LakehouseError, keep_secret
from connectors.logs import logger
from connectors.threads import start_thread
from lakehouse.api.access import Access
from lakehouse.api.app import make_app
from lakehouse.config.settings import DEFAULT_ADDRESS, ListenAddress, parse_address
from lakehouse.daemon.daemon import Daemon


@contextmanager
def serving(daemon: Daemon, listen: str | None) -> Iterator[None]:
    """`listen` is from the command line, and comes before the project file's."""
    settings = daemon.project.api
    given = listen or settings.listen
    try:
        address = parse_address(given or DEFAULT_ADDRESS)
    except ValueError as error:
        raise LakehouseError(f"--listen: {error}.") from None
    if address is None:
        yield
        return
    if not address.is_loopback and not settings.token:
        raise LakehouseError(
            f"Listening on {address} needs a token, since others can reach it.",
            "Set LAKEHOUSE_TOKEN, or api.token in the project file, to a long random text.",
        )
    access = Access(settings.token or secrets.token_urlsafe(24), address.is_loopback)
    keep_secret(access.token)
    with _bind(address) if given else _bind_default(address) as listener:
        # Connections inherit it. Without it, each answer on a kept connection waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = make_app(daemon, access)
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = start_thread("api", server.run, [listener])
        # A token that the user set outlives this run, so it is shown only on a terminal, never in a log.
        _announce(address._replace(port=listener.getsockname()[1]), access, sys.stdout.isatty() or not settings.token)
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(3)


def _bind(address: ListenAddress) -> socket.socket:
    try:
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except OSError as error:
        raise LakehouseError(
            f"Cannot listen on {address}: {str(error.strerror).partition(' (while')[0]}.",
            "Stop what is using it, or choose another address with --listen HOST:PORT.",
        ) from None


def _bind_default(address: ListenAddress) -> socket.socket:
    """A second daemon on a machine, as when landing and storage run apart, must still do its work."""
    try:
        return _bind(address)
    except LakehouseError as error:
        logger.error(f"{error.cause} The dashboard is on a free port instead.", remedy=error.remedy)
        return _bind(address._replace(port=0))


def _announce(address: ListenAddress, access: Access, may_show_token: bool) -> None:
    shown = address._replace(host="localhost") if address.host in ("0.0.0.0", "::") else address
    # After #, the token is sent to no server and reaches no access log.
    sign_in = f"#token={quote(access.token, safe='')}" if may_show_token else ""
    print(f"Dashboard: http://{shown}/{sign_in}", flush=True)

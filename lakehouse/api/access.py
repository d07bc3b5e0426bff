"""What comes before any route: who may read and who may act, and the daemon and dataset that they then reach.

The token travels only in a header, never in a cookie, so a browser never sends it by itself.
"""

import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, cast
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from connectors.errors import Problem
from lakehouse.config.settings import ListenAddress
from lakehouse.daemon.daemon import Daemon
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.selection import SelectedDataset

MAX_BODY_BYTES = 1 << 20
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The request cannot be read.",
        401: "The token is missing or wrong.",
        403: "The request came from another web page.",
        404: "There is no such thing.",
        409: "It cannot be done as things are. The remedy says what to change.",
        422: "The request does not fit its schema.",
    }.items()
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


@dataclass(frozen=True)
class Access:
    """The daemon's token, and whether it listens only on this machine, where status needs none."""

    token: str = field(repr=False)
    is_loopback: bool


def require_token(request: Request, credentials: _Credentials) -> None:
    """For actions and row data."""
    access: Access = request.app.state.access
    if credentials is None or not hmac.compare_digest(credentials.credentials.encode(), access.token.encode()):
        raise HTTPException(401, "This needs the daemon's token.", {"WWW-Authenticate": "Bearer"})


def require_reader(request: Request) -> None:
    """For status. On loopback it needs no token, unless a page's own name has been pointed at us."""
    access: Access = request.app.state.access
    if access.is_loopback and _is_loopback(request.headers.get("host", "")):
        return
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if access.is_loopback and not token:
        raise HTTPException(403, "Without the token, the Host must be localhost or a loopback address.")
    require_token(request, HTTPAuthorizationCredentials(scheme=scheme, credentials=token))


async def screen_requests(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Refuse what another web page sent, or is too large, and give every answer the security headers."""
    refusal = _refusal(request)
    response = JSONResponse({"cause": refusal[1], "remedy": ""}, refusal[0]) if refusal else await call_next(request)
    response.headers.update(_HEADERS)
    return response


def _refusal(request: Request) -> tuple[int, str] | None:
    headers = request.headers
    origin = headers.get("origin")
    is_link = request.url.path == "/" and headers.get("sec-fetch-mode") == "navigate"
    # A proxy may rewrite Host, but then the browser still says where the request came from.
    site = headers.get("sec-fetch-site")
    is_foreign = origin is not None and origin.partition("://")[2] != headers.get("host") and site != "same-origin"
    if is_foreign or (site in ("cross-site", "same-site") and not is_link):
        return 403, "Requests from other web pages are refused."
    if "transfer-encoding" in headers:
        return 411, "A request must give its Content-Length."
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return 413, f"A request may be at most {MAX_BODY_BYTES >> 20} MB."
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ListenAddress(urlsplit(f"//{host}").hostname or "", 0).is_loopback
    except ValueError:
        return False


def _daemon(request: Request) -> Daemon:
    return cast(Daemon, request.app.state.daemon)


ThisDaemon = Annotated[Daemon, Depends(_daemon)]


def _dataset(daemon: ThisDaemon, table: str) -> tuple[Onboarding, SelectedDataset]:
    """`table` is the dataset's current table, which unlike its name is unique and safe in a path."""
    for onboarding, selection in daemon.monitor.selections():
        for selected in selection.datasets.values():
            if selected.target == table:
                return onboarding, selected
    raise HTTPException(404, "No dataset has that table.")


OneDataset = Annotated[tuple[Onboarding, SelectedDataset], Depends(_dataset)]

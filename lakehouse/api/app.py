"""The application: its routes, its errors and the dashboard's files."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from connectors.errors import Problem, explain
from lakehouse.api import actions, guide, pipes, points, rows, status
from lakehouse.api.access import Access, screen_requests
from lakehouse.api.actions import Done
from lakehouse.daemon.daemon import Daemon

_DASHBOARD = Path(__file__).parent.parent / "dashboard"


def make_app(daemon: Daemon, access: Access) -> FastAPI:
    # FastAPI's own pages for the schema load their scripts from other hosts.
    app = FastAPI(title="lakehouse", version=version("lakehouse"), docs_url=None, redoc_url=None)
    app.state.daemon, app.state.access = daemon, access
    for routes in (status, points, actions, rows, pipes, guide):
        app.include_router(routes.router)

    @app.get("/healthz", tags=["probes"], name="health")
    async def liveness() -> Done:
        """The process is alive. A fault in a source or the lake is no reason to restart it."""
        return Done(message="alive")

    @app.get("/readyz", tags=["probes"], response_model=Done, responses={503: {"model": Done}})
    async def readiness() -> Response:
        """The project is prepared and its tasks have been started."""
        is_ready = daemon.supervisor.has_started and daemon.monitor.has_fetched and not daemon.supervisor.is_stopped
        return JSONResponse({"message": "ready" if is_ready else "not ready"}, 200 if is_ready else 503)

    @app.get("/", include_in_schema=False)
    async def dashboard() -> Response:
        return FileResponse(_DASHBOARD / "index.html")

    @app.exception_handler(HTTPException)
    def refused(_: Request, error: HTTPException) -> Response:
        return JSONResponse(Problem(cause=error.detail).model_dump(), error.status_code, error.headers)

    @app.exception_handler(RequestValidationError)
    def unfit(_: Request, error: RequestValidationError) -> Response:
        """FastAPI's own answer repeats the request, which may hold a password."""
        first = error.errors()[0]
        place = ".".join(map(ascii, first["loc"]))
        return JSONResponse(Problem(cause=f"{place}: {first['msg']}".replace("'", "")).model_dump(), 422)

    app.mount("/static", StaticFiles(directory=_DASHBOARD))
    app.middleware("http")(_explaining)
    app.middleware("http")(screen_requests)
    app.add_middleware(GZipMiddleware, minimum_size=10_000, compresslevel=1)
    return app


async def _explaining(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    try:
        return await call_next(request)
    except Exception as error:
        problem = explain(error)
        return JSONResponse(problem.model_dump(), 500 if problem.cause.startswith("Unexpected") else 409)

"""The application, and serving it."""

import socket
import time
from collections.abc import Callable, Collection
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from flowwarden.console.api import api_routes
from flowwarden.console.desk import Desk
from flowwarden.console.guard import Guard, derived
from flowwarden.console.web import changing_routes, page_response, reading_routes
from flowwarden.errors import FlowwardenError
from flowwarden.response.policy import RefusedError
from flowwarden.state.database import StateError
from flowwarden.state.health import problems_of

_STATUSES: dict[type, int] = {RefusedError: 409, StateError: 503}
_MOST_CONNECTIONS = 200


def make_app(desk: Desk, token: str, host_names: Collection[str] = ()) -> ASGIApp:
    # The interactive documentation would load its scripts from another host.
    app, csrf = (
        FastAPI(title="flowwarden", version=version("flowwarden"), docs_url=None, redoc_url=None),
        derived(token, "form"),
    )
    for router in (api_routes(desk), reading_routes(desk, csrf), changing_routes(desk, csrf)):
        app.include_router(router)

    @app.get("/health")
    def health() -> dict[str, bool]:
        """Needs no token, and so says no more than this. /v1/sensor has the details."""
        with desk.open() as state:
            return {"serving": True, "sensor_healthy": not problems_of(state, time.time())}

    def refuse(request: Request, error: Exception) -> Response:
        status, message = _STATUSES.get(type(error), 422), str(error)
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        elif isinstance(error, RequestValidationError):
            message = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors()[:3])
        message = message.encode(errors="replace").decode()
        if request.scope["path"].startswith("/v1/"):
            return JSONResponse({"detail": message}, status)
        page = {"message": f"{message[:1].upper()}{message[1:]}.", "back": getattr(request.state, "back", "/")}
        return page_response("problem", "Not found" if status == 404 else "That was not done", page, csrf, status)

    for kind in (FlowwardenError, HTTPException, RequestValidationError, UnicodeError):
        app.add_exception_handler(kind, refuse)
    return Guard(app, token, host_names)


def serve(app: ASGIApp, host: str, port: int, on_listening: Callable[[str], None]) -> None:
    """`on_listening` gets the URL."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise FlowwardenError(
            f"cannot listen on {host} port {port}: {error.strerror}; choose another with --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    on_listening(f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}/")
    # No access log: the link holds the token.
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        limit_concurrency=_MOST_CONNECTIONS,
    )
    uvicorn.Server(config).run([listener])

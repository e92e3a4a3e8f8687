"""The application, and the server that runs it until it is told to stop."""

import logging
import signal
import socket
from collections.abc import Callable, Sequence
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from aspecd_fr import __version__
from aspecd_fr.errors import InputError
from aspecd_fr.service import cors, matching, people, schemas
from aspecd_fr.service.backend import Backend
from aspecd_fr.service.connections import TimedProtocol
from aspecd_fr.service.failures import reply_to
from aspecd_fr.service.gate import Gate
from aspecd_fr.service.routing import Accepted, Call, Router
from aspecd_fr.service.tokens import Tokens

_SECONDS_TO_STOP = 30


def application(backend: Backend, tokens: Tokens, origins: Sequence[str] = ()) -> ASGIApp:
    app = FastAPI(
        title="aspecd-fr",
        version=__version__,
        openapi_url=None,  # this also removes /docs, which loads scripts from the internet
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _refuse},
        # A trace holds the path, and so a name.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Gate, tokens=tokens)
    for router in (matching.routes(backend), people.routes(backend), _open_routes(app)):
        app.include_router(router.routes)
    description = app.openapi()  # FastAPI keeps this, with the changes below
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    description["paths"]["/health"]["get"]["security"] = []
    del description["paths"]["/openapi.json"]
    return cors.allowing(app, origins) if origins else app


def _open_routes(app: FastAPI) -> Router:
    router = Router("service")

    @router.add("GET /health", Accepted(schemas.Options), schemas.Health)
    async def health(_: Call[schemas.Options]) -> schemas.Health:
        """Check that the models are loaded and requests are being answered."""
        return schemas.Health()

    @router.add("GET /openapi.json", Accepted(schemas.Options), None)
    async def openapi(_: Call[schemas.Options]) -> dict[str, Any]:
        return app.openapi()

    return router


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"a port is a number up to 65535, not {port}")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}", "no_port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply waits 40 ms
    return listener


def run(app: ASGIApp, listener: socket.socket, ready: Callable[[], None]) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests that have begun."""
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes bad uploads
    config = uvicorn.Config(
        app,
        http=TimedProtocol,  # based on h11, which also limits the size of headers
        ws="none",
        lifespan="off",
        access_log=False,  # a path holds a name
        log_level="error",
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_STOP,
    )
    server = uvicorn.Server(config)
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again at its end
        signal.signal(stop, server.handle_exit)
    ready()
    server.run([listener])


async def _refuse(_: Request, error: Exception) -> Response:
    return reply_to(error)

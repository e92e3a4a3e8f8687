"""Checking a request's token before its body is read, and its size and time while it arrives."""

import asyncio
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from aspecd_fr.errors import AspecdError, InputError
from aspecd_fr.service.failures import reply_to
from aspecd_fr.service.tokens import Tokens

MAX_BODY = 64 << 20
MAX_REQUESTS, MAX_HELD = 128, 512 << 20  # requests in progress, and the bytes of their bodies
SECONDS_TO_UPLOAD = 120

_OPEN_PATHS = "/health", "/openapi.json"


class Gate:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens
        self._requests = self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"cache-control", b"no-store")]
            await send(message)

        try:
            if scope["path"] in _OPEN_PATHS:
                await self._admit_without_token(scope, receive, send_uncached)
            else:
                await self._admit(scope, receive, send_uncached)
        except Exception as error:  # the server would log its message
            await reply_to(error)(scope, receive, send_uncached)

    async def _admit_without_token(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, scope["auth"] = Headers(scope=scope), False
        if int(headers.get("content-length", 0)) or "transfer-encoding" in headers:
            raise InputError("this route takes no body")
        await self._app(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, received = Headers(scope=scope), 0
        scope["auth"] = self._tokens.is_full(headers.get("authorization", ""))
        _require_utf8(scope["raw_path"])
        _check_size(int(headers.get("content-length", 0)))
        deadline = asyncio.get_running_loop().time() + SECONDS_TO_UPLOAD

        async def receive_within_limits() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                problem = f"the upload took longer than the limit of {SECONDS_TO_UPLOAD} seconds"
                raise InputError(problem, "too_slow") from None
            size = len(message.get("body", b""))
            received, self._held = received + size, self._held + size
            _check_size(received)
            self._check_load()
            return message

        self._requests += 1
        try:
            self._check_load()
            await self._app(scope, receive_within_limits, send)
        finally:
            self._requests, self._held = self._requests - 1, self._held - received

    def _check_load(self) -> None:
        if self._requests > MAX_REQUESTS or self._held > MAX_HELD:
            limit = f"{MAX_REQUESTS} requests or {MAX_HELD >> 20} MiB"
            raise AspecdError(f"the queue is at its limit of {limit}; try again", "overloaded")


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise InputError(f"the body is larger than the limit of {MAX_BODY >> 20} MiB", "too_large")


def _require_utf8(raw_path: bytes) -> None:
    """The server replaces every invalid byte by the same character, which could merge two ids."""
    try:
        unquote_to_bytes(raw_path).decode()
    except UnicodeDecodeError:
        raise InputError("an id in the path must be percent-encoded UTF-8") from None

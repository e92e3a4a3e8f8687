"""Letting pages from the origins that the user names call the service from a browser."""

import re
from collections.abc import Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from aspecd_fr.errors import InputError

_ORIGIN = re.compile(r"\*|null|[a-z][a-z\d+.-]*://([a-z\d_.-]+|\[[a-f\d:]+\])(:\d{1,5})?")
_DEFAULT_PORT = re.compile(r"(http://.*):80|(https://.*):443")


def checked_origin(text: str) -> str:
    """The origin as a browser spells it, since the two are compared letter for letter."""
    origin = text.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise InputError(
            f"{text!r} is not an origin; give a page's scheme, host and port with no path, "
            "such as https://kiosk.example.com or http://localhost:3000"
        )
    default = _DEFAULT_PORT.fullmatch(origin)
    return default[1] or default[2] if default else origin


def allowing(app: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """A browser's preflight request has no token, so it is answered before the token is checked."""
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["GET", "POST", "PATCH", "DELETE"],
        allow_headers=["Authorization", "Content-Type"],
        expose_headers=["Retry-After"],
    )

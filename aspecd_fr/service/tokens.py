"""The two bearer tokens: one with full access, and one that may only search and verify."""

import os
import secrets
from dataclasses import dataclass, field
from typing import Self

from aspecd_fr.errors import AspecdError, InputError

FULL, SEARCH = "ASPECD_FR_TOKEN", "ASPECD_FR_SEARCH_TOKEN"


@dataclass(frozen=True)
class Tokens:
    full: str = field(repr=False)
    search: str = field(repr=False)  # may search and verify; empty if there is none
    generated: bool  # the full one was not given, so it must be shown to the user

    @classmethod
    def from_environment(cls) -> Self:
        full, search = _read(FULL), _read(SEARCH)
        if full and full == search:
            raise InputError(f"{SEARCH} must differ from {FULL}, or it could change people")
        return cls(full or secrets.token_urlsafe(32), search, generated=not full)

    def is_full(self, authorization: str) -> bool:
        """True for the full token and False for the search token. Any other raises an error."""
        scheme, _, token = authorization.partition(" ")
        given = token.strip().encode()
        for known, full in ((self.full, True), (self.search, False)):
            if (
                scheme.lower() == "bearer"
                and known
                and secrets.compare_digest(given, known.encode())
            ):
                return full
        problem = "the token is missing or wrong; send the header Authorization: Bearer TOKEN"
        raise AspecdError(problem, "bad_token")


def _read(variable: str) -> str:
    token = os.environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} must be printable ASCII, to be sent in a header")
    return token

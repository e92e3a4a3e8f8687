"""Turning an error into a reply, with a status, a code and a message."""

import sys
import traceback
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from aspecd_fr.errors import AspecdError, InputError
from aspecd_fr.names import printable

_STATUSES = {
    "bad_request": 400,
    "bad_token": 401,
    "forbidden": 403,
    "expired": 403,
    "not_enrolled": 404,
    "too_slow": 408,
    "already_enrolled": 409,
    "changed_meanwhile": 409,
    "too_large": 413,
    "unknown_attribute": 422,
    "internal": 500,
    "out_of_memory": 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def reply_to(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):  # the router's own: no such path, or no such method
        known = HTTPStatus(error.status_code)
        body = {"code": known.name.lower(), "message": f"{known.phrase}; see /openapi.json"}
        return JSONResponse(body, known, error.headers)
    failure = _explained(error)
    status = _STATUSES.get(failure.code, 422 if isinstance(failure, InputError) else 503)
    if status >= 500 and failure.code != "overloaded":
        _log(error, failure.code)
    body = {"code": failure.code, "message": printable(failure)}
    return JSONResponse(body, status, _HEADERS.get(status))


def _explained(error: Exception) -> AspecdError:
    match error:
        case AspecdError():
            return error
        case ValidationError():
            faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()[:5])
            return InputError("; ".join(faults))
        case ClientDisconnect():
            return InputError("the request was cut short", "bad_request")
        case MemoryError():
            return AspecdError("this needs more memory than is free", "out_of_memory")
    return AspecdError(f"unexpected {type(error).__name__}; the log says where", "internal")


def _log(error: Exception, code: str) -> None:
    """Log where it happened, but not the error's message, which can hold a name."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    with suppress(OSError):  # the service goes on if nobody reads the log
        print(f"a request failed: {code} ({type(error).__name__} at {where})", file=sys.stderr)

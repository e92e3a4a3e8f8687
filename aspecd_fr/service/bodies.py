"""Reading the photos and fields in a request's body, in memory only."""

import binascii
import json
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from aspecd_fr.errors import InputError
from aspecd_fr.service.gate import MAX_BODY

MAX_PHOTOS = 100
_MAX_FIELDS, _MAX_FIELD_LENGTH = 32, 64 << 10
_MAX_JSON_VALUES = 500
_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")  # no photo starts like this
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")


class Upload(NamedTuple):
    name: str | None
    content: bytes


Fields = list[tuple[str, Any]]  # a name can repeat; a photo's value is an `Upload`


async def read_body(request: Request, photo_fields: Sequence[str]) -> Fields:
    """The fields of a multipart or JSON body. Any other body is one photo."""
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("multipart/form-data"):
        return await _multipart_fields(request)
    body = await request.body()
    if _JSON_OBJECT.match(body):  # whatever the Content-Type, which `curl -d` gets wrong
        return _json_fields(body, photo_fields)
    if body and not photo_fields:
        raise InputError("the body is not a JSON object")
    return [(photo_fields[0], Upload(None, body))] if body else []


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_BODY + 1  # past this, Starlette would write a temporary file
    complete = False  # Starlette itself drops an unfinished last field without a word

    def on_end(self) -> None:
        self.complete = True


async def _multipart_fields(request: Request) -> Fields:
    limits = {"max_files": MAX_PHOTOS, "max_fields": _MAX_FIELDS}
    parser = _InMemoryParser(request.headers, request.stream(), **limits)
    try:
        form = await parser.parse()
    except InputError:
        raise
    except (MultiPartException, ValueError) as error:
        raise InputError(f"the multipart body cannot be read: {error}", "bad_request") from None
    fields = [(name, await _part_value(part)) for name, part in form.multi_items()]
    if not parser.complete:
        raise InputError("the multipart body is cut short: it has no final boundary", "bad_request")
    return fields


async def _part_value(part: str | UploadFile) -> str | Upload:
    if isinstance(part, str):
        return part
    await part.seek(0)
    upload = Upload(part.filename, await part.read())
    await part.close()
    return upload


def _json_fields(body: bytes, photo_fields: Container[str]) -> Fields:
    # Parsed, a body full of small values would take thirty times its size in memory.
    if sum(map(body.count, (b",", b"[", b"{"))) > _MAX_JSON_VALUES:
        raise InputError(
            f"the JSON has more than the limit of {_MAX_JSON_VALUES} values", "too_large"
        )
    try:
        pairs = json.loads(body, object_pairs_hook=tuple)  # a dict would hide a repeated name
    except ValueError as error:
        raise InputError(f"the JSON cannot be read: {error}") from None
    fields: Fields = []
    for name, value in pairs:
        if name in photo_fields:
            photos = value if isinstance(value, list) else [value]
            fields += [(name, _decoded_photo(name, photo)) for photo in photos]
        elif len(name) + len(str(value)) > _MAX_FIELD_LENGTH:
            problem = (
                f"'{name[:40]}' is longer than the limit of 64 KiB for a field that is no photo"
            )
            raise InputError(problem, "too_large")
        else:
            fields.append((name, value))
    return fields


def _decoded_photo(name: str, text: object) -> Upload:
    """Line breaks, the URL-safe alphabet and missing padding are all accepted."""
    if isinstance(text, str) and text.isascii():
        prefix = _DATA_URL.match(text)
        encoded = text[prefix.end() if prefix else 0 :].encode()
        encoded = encoded.translate(_STANDARD_BASE64, delete=b" \t\r\n")
        with suppress(binascii.Error):
            padded = encoded + b"=" * (-len(encoded) % 4)
            return Upload(None, binascii.a2b_base64(padded, strict_mode=True))
    raise InputError(f"'{name}' must be a photo in base64, or a base64 data URL", "not_a_photo")

"""What a store holds beside its templates that may also show a face or an attribute."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from aspecd_fr.readers.app_stores.nesting import Leaf, is_numbers

PHOTO_PATH = re.compile(r"\.(jpe?g|png|webp|bmp|tiff?|hei[cf])\Z", re.IGNORECASE)
_ATTRIBUTE = re.compile(
    r"\b(genders?|sex(es)?|(fe)?male|ages?|races?|ethnic\w*|nationalit\w+|dob|birth\w*|skin|emotions?)\b"
)
_LANDMARKS = re.compile(r"\b(landmarks?|kps|kpss|keypoints?)\b")
_LENGTH = re.compile(r"\b(norms?|magnitudes?)\b")
_PHOTO_BYTES = (b"\xff\xd8\xff", b"\x89PNG", b"RIFF")
_PHOTO_TEXT = ("data:image/", "/9j/", "iVBORw0KGgo", "UklGR")  # the same, in base64
_ENCODED = re.compile(r"[\w+/=\n-]+|[-+\d\s.,;eE\[\]()]+", re.ASCII)
_SHORTEST_TEMPLATE = 64
_SHORTEST_ENCODED = 256
_KNOWN = (
    *(
        type(None),
        str,
        bytes,
        bytearray,
        Number,
        np.ndarray,
        np.generic,
        list,
        tuple,
        set,
        frozenset,
    ),
    *(datetime.date, datetime.time, datetime.timedelta, PurePath, UUID),
)


@dataclass(frozen=True)
class Leftover:
    """Values in a store that were left as they are, though they may give someone away.

    Attributes:
        kind: What they look like, such as "photos" or "facial landmarks".
        place: Where the first of them is, such as `[0]['thumbnail']`.
        count: How many places hold one.
    """

    kind: str
    place: str
    count: int


def leftovers(leaves: Iterable[Leaf]) -> tuple[Leftover, ...]:
    counts: Counter[tuple[str, str]] = Counter()
    places: dict[tuple[str, str], str] = {}
    for leaf in leaves:
        if found := _by_field(leaf) or _by_value(leaf.value):
            counts[found] += 1
            if found not in places:
                places[found] = leaf.place
    return tuple(Leftover(found[0], places[found], count) for found, count in counts.items())


def _by_field(leaf: Leaf) -> tuple[str, str] | None:
    """The kind, and what tells it from others of its kind."""
    steps = zip(leaf.containers, leaf.keys, strict=True)
    fields = [key for container, key in steps if isinstance(container, Mapping)]
    if leaf.value is None or not fields or not isinstance(fields[-1], str):
        return None
    words = re.sub(r"_|\d|(?<=[a-z])(?=[A-Z])", " ", fields[-1]).lower()
    if found := _ATTRIBUTE.search(words):
        return "an attribute", found[0]
    if _LANDMARKS.search(words):
        return "facial landmarks", ""
    return ("the raw template's length", "") if _LENGTH.search(words) else None


def _by_value(value: Any) -> tuple[str, str] | None:
    kind = _kind(value)
    return (kind, "") if kind else None


def _kind(value: Any) -> str | None:
    if isinstance(value, np.ndarray) and value.dtype.kind in "US":
        return _kind(value.flat[0].item()) if value.size else None
    if isinstance(value, str | PurePath):
        text = str(value)
        if len(text) >= _SHORTEST_ENCODED and text.startswith(_PHOTO_TEXT):
            return "a photo"
        if len(text) >= _SHORTEST_ENCODED and _ENCODED.fullmatch(text):
            return "a raw template or a photo, written as text"
        return "the path of a photo" if PHOTO_PATH.search(text) else None
    if isinstance(value, bytes | bytearray) and len(value) >= _SHORTEST_ENCODED:
        return (
            "a photo" if value.startswith(_PHOTO_BYTES) else "a raw template or a photo, as bytes"
        )
    if is_numbers(value):
        return _kind_of_numbers(np.asarray(value))
    return (
        None if isinstance(value, _KNOWN) else f"a {type(value).__name__}, which was not searched"
    )


def _kind_of_numbers(array: Any) -> str | None:
    if array.size < _SHORTEST_TEMPLATE:
        return None
    if array.dtype == np.uint8 or (array.ndim >= 3 and array.shape[-1] in (1, 3, 4)):
        return "a photo"
    if array.dtype.kind == "f" and (array < 0).any() and array.shape[-1] > 5:
        return f"raw templates of another shape, {array.shape[-1]} values long"
    return None

"""People's names and attribute names, as they are compared and shown."""

import re
import unicodedata
from collections.abc import Iterable
from numbers import Integral
from uuid import UUID

from aspecd_fr.errors import InputError

MAX_NAME_LENGTH = 256
ATTRIBUTES = ("ethnicity", "gender", "age")
DEFAULT_SUPPRESS = ("ethnicity", "gender")

Profile = tuple[str, ...]
Suppress = str | Iterable[str]

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def person_name(name: object) -> str:
    """One spelling for names that differ only in Unicode form or surrounding space."""
    if name is None:
        raise InputError("a person's name is missing")
    if not isinstance(name, str | Integral | UUID):
        raise InputError(f"a person's name is text, a number or a UUID, not {type(name).__name__}")
    text = unicodedata.normalize("NFC", str(name)).strip()
    if not text:
        raise InputError("a person's name is empty")
    if len(text) > MAX_NAME_LENGTH:
        raise InputError(f"the name {text[:20]!r}... is longer than {MAX_NAME_LENGTH} characters")
    if _UNPRINTABLE.search(text):
        raise InputError(f"the name {text!r} holds a control character or is not valid Unicode")
    return text


def label(text: str) -> str:
    """A column name or class label, whatever its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def attributes(suppress: Suppress | None) -> Profile:
    """The attributes in `"a,b"` or a list, in the order given. `"none"` gives no attribute."""
    if suppress is None:
        return DEFAULT_SUPPRESS
    if not isinstance(suppress, Iterable):
        raise InputError(f"suppress names attributes, and cannot be a {type(suppress).__name__}")
    text = suppress if isinstance(suppress, str) else ",".join(suppress)
    names = tuple(dict.fromkeys(filter(None, map(label, re.split(r"[,;+|]", text)))))
    if not names:
        raise InputError("no attribute to suppress is named, such as gender")
    if "none" in names and len(names) > 1:
        raise InputError(f"'none' cannot be combined with other attributes: {text!r}")
    return () if names == ("none",) else names


def printable(text: object) -> str:
    """Text that cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))

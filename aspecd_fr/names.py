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
PRIVACIES = ("light", "standard", "strong")  # from the weakest

Profile = tuple[str, ...]
Suppress = str | Iterable[str]

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Unicode's default-ignorable characters, less the two joiners.
_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200e\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_LIKE_A_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f]")
_JOINERS = re.compile("[\u200c\u200d]+")


def person_name(name: object) -> str:
    """Check a person's name, and normalise it to the form in which it is stored and looked up."""
    if name is None:
        raise InputError("a person's name is missing")
    if not isinstance(name, str | Integral | UUID):
        raise InputError(f"a person's name is text, a number or a UUID, not {type(name).__name__}")
    text = folded(str(name))
    if not text:
        raise InputError("a person's name is empty")
    if len(text) > MAX_NAME_LENGTH:
        raise InputError(f"the name {text[:20]!r}... is longer than {MAX_NAME_LENGTH} characters")
    if _UNPRINTABLE.search(text):
        raise InputError(f"the name {text!r} holds a control character or is not valid Unicode")
    return text


def folded(text: str) -> str:
    """Normalise the Unicode form and the spaces, and remove invisible characters."""
    if text.isascii():
        return text.strip()
    plain = unicodedata.normalize("NFC", _LIKE_A_SPACE.sub(" ", _INVISIBLE.sub("", text))).strip()
    plain = _JOINERS.sub(_visible_joiner, plain)
    return plain if plain == text else folded(plain)


def _visible_joiner(run: re.Match[str]) -> str:
    """A joiner stays where it shapes the letters, as in Persian or Sinhala (RFC 5892)."""
    import idna

    before, after = run.string[: run.start()][-8:], run.string[run.end() :][:8]
    if [unicodedata.category(own) for own in before[-1:] + after[:1]] == ["So", "So"]:
        return "\u200d" if "\u200d" in run[0] else ""  # it makes one emoji of two
    try:
        return run[0][0] if idna.valid_contextj(before + run[0][0] + after, len(before)) else ""
    except ValueError:  # beside a character that has no name
        return ""


def label(text: str) -> str:
    """Normalise a column name or class label, so that case and spacing do not matter."""
    return " ".join(folded(text).casefold().split())


def attributes(suppress: Suppress | None) -> Profile:
    """The attributes in `"a,b"` or a list, in the order given. `"none"` gives no attribute."""
    if suppress is None:
        return DEFAULT_SUPPRESS
    if not isinstance(suppress, Iterable):
        raise InputError(f"suppress names attributes, and cannot be a {type(suppress).__name__}")
    text = suppress if isinstance(suppress, str) else ",".join(suppress)
    if set(label(text).split()) <= set(ATTRIBUTES):  # a URL's query turns + into a space
        text = ",".join(text.split())
    names = tuple(dict.fromkeys(filter(None, map(label, re.split(r"[,;+|]", text)))))
    if not names:
        raise InputError("no attribute to suppress is named, such as gender")
    if "none" in names and len(names) > 1:
        raise InputError(f"'none' cannot be combined with other attributes: {text!r}")
    return () if names == ("none",) else names


def printable(text: object) -> str:
    """Escape control characters, so that the text is safe to print in a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))

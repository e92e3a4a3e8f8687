"""Whose each template in a store is, as the store's keys and fields say."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np

from aspecd_fr.names import MAX_NAME_LENGTH
from aspecd_fr.readers.app_stores.leftovers import PHOTO_PATH
from aspecd_fr.readers.app_stores.nesting import Leaf

_WHO = "(person|people|subject|identity|identitie|employee|staff|student|user|member|customer)"
_FIELDS = {
    "person": f"(known)?{_WHO}(id)?s?",
    "name": f"(known)?(face|full|display|{_WHO})?names?",
    "label": "(known)?(face)?(label|class|classe)s?|y",
    "id": "(known)?(face)?u?u?ids?",
}
# What may name a template, the surest first. In a row such as (7, "Ann", template), that is "Ann".
_CLUES = (
    *("person", "name", "text key", "label", "text in a row", "number in a row", "other key", "id"),
    "field of the whole store",
)
_STRUCTURE = re.compile(
    f".*(embedding|encoding|feature|vector|template|descriptor)s?|arr\\d+|{_WHO}s?"
    "|(known)?(face|emb|embed|feat|vec|data|database|db|gallery|item|record|entrie|x)s?"
)
_MOST_FIELDS = 64  # a larger dictionary is no record
_MOST_COLUMNS = 8  # and a longer list is no row

_Candidate = tuple[str, str, Sequence[Any]]  # its clue, where it is from, and a name a row


@dataclass(frozen=True)
class Names:
    people: list[str]  # a name a row
    source: str  # such as "the field 'name'"


def find_names(leaves: Sequence[Leaf], counts: Sequence[int]) -> Names | None:
    """None unless every template has a name. `counts` says how many each leaf holds."""
    people: list[str] = []
    sources: dict[str, None] = {}
    for leaf, count in zip(leaves, counts, strict=True):
        candidates = sorted(_candidates(leaf, count), key=lambda own: _CLUES.index(own[0]))
        if count and not candidates:
            return None
        for _, source, names in candidates[:1]:
            sources[source] = None
            people += map(_text, names)
    return Names(people, " and ".join(sources)) if people else None


def _candidates(leaf: Leaf, count: int) -> Iterator[_Candidate]:
    top = next((own for own in leaf.containers if _length(own) < np.inf), None)
    for depth, (container, key) in enumerate(zip(leaf.containers, leaf.keys, strict=True)):
        if isinstance(container, Mapping) and not _is_structure(container, key):
            clue = "text key" if isinstance(key, str) and _is_name(key) else "other key"
            yield clue, "the dictionary's keys", [key] * count
        for clue, source, value in _beside(container, key):
            if _is_name(value):
                yield _CLUES[-1] if container is top else clue, source, [value] * count
            elif names := _in_parallel(value, leaf, depth, count):
                yield clue, source, names


def _beside(container: Any, key: Any) -> Iterator[tuple[str, str, Any]]:
    """What lies beside `key`, and may name it."""
    if isinstance(container, Mapping):
        for field, value in container.items() if len(container) <= _MOST_FIELDS else ():
            if field != key and (clue := _clue(field)):
                yield clue, f"the field {field!r}", value
    elif _length(container) <= _MOST_COLUMNS:
        for value in (value for index, value in enumerate(container) if index != key):
            clue = "text in a row" if _holds_text(value) else "number in a row"
            yield clue, "the values beside the templates", value


def _in_parallel(column: Any, leaf: Leaf, depth: int, count: int) -> Sequence[Any]:
    """The names in a list that runs beside a list or a matrix of templates."""
    if not isinstance(column, list | tuple | np.ndarray) or getattr(column, "ndim", 1) != 1:
        return ()
    if depth + 1 == len(leaf.containers):
        rows = len(leaf.value) if np.ndim(leaf.value) > 1 else 0
        fits = rows and len(column) == rows and count % rows == 0
        names = [name for name in column for _ in range(count // rows)] if fits else []
    else:
        beside = leaf.containers[depth + 1]
        fits = not isinstance(beside, Mapping) and _length(beside) == len(column)
        names = [column[leaf.keys[depth + 1]]] * count if fits else []
    return names if all(map(_is_name, names)) else ()


def _length(container: Any) -> float:
    """NumPy wraps a saved dictionary in an array that has none."""
    return len(container) if getattr(container, "ndim", 1) else np.inf


def _is_name(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return 0 < len(value) <= MAX_NAME_LENGTH and not PHOTO_PATH.search(_text(value))
    return isinstance(value, Integral | UUID) and not isinstance(value, bool)


def _holds_text(value: Any) -> bool:
    """Text, or a column of it."""
    is_column = isinstance(value, list | tuple | np.ndarray) and 0 < _length(value) < np.inf
    return all(isinstance(own, str) for own in ((value[0], value[-1]) if is_column else [value]))


def _is_structure(container: Mapping[Any, Any], key: Any) -> bool:
    """A field such as `embedding` names nobody. Nor does a lone one among settings or columns."""
    if not isinstance(key, str | Integral | UUID) or _STRUCTURE.fullmatch(_plain(str(key))):
        return True
    few = list(container.values()) if len(container) <= _MOST_FIELDS else []
    settings = sum(_holds_text(value) or isinstance(value, int | float) for value in few)
    return settings > 0 and len(few) - settings == 1


@lru_cache(maxsize=256)
def _clue(field: Any) -> str | None:
    plain = _plain(field) if isinstance(field, str) else ""
    return next((clue for clue, pattern in _FIELDS.items() if re.fullmatch(pattern, plain)), None)


def _text(name: Any) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _plain(field: str) -> str:
    return re.sub("[ _-]", "", field.lower())

"""Whose each template in a store is, as the store's keys and fields say."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np

from aspecd_fr.readers.app_stores.leftovers import PHOTO_PATH
from aspecd_fr.readers.app_stores.nesting import Leaf

_WHO = "(person|people|subject|identity|identitie|employee|staff|student|user|member|customer)"
# Fields that name people, the surest first.
_FIELDS = (
    f"(known)?{_WHO}(id)?s?",
    f"(known)?(face|full|display|{_WHO})?names?",
    "(known)?(face)?(label|class|classe)s?|y",
    "(known)?(face)?u?u?ids?",
)
_BY_POSITION, _BY_KEY, _OF_WHOLE_STORE = 2.3, 2.6, 10  # their ranks among those fields
_STRUCTURE = re.compile(
    f".*(embedding|encoding|feature|vector|template|descriptor)s?|arr\\d+|{_WHO}s?"
    "|(known)?(face|emb|embed|feat|vec|data|database|db|gallery|item|record|entrie|x)s?"
)
_MOST_FIELDS = 64  # a larger dictionary is no record
_MOST_COLUMNS = 8  # and a longer list is no row

_Candidate = tuple[float, str, Sequence[Any]]  # its rank, where it is from, and a name a row


@dataclass(frozen=True)
class Names:
    people: list[str]  # a name a row
    source: str  # such as "the field 'name'"


def find_names(leaves: Sequence[Leaf], counts: Sequence[int]) -> Names | None:
    """None unless every template has a name. `counts` says how many each leaf holds."""
    people: list[str] = []
    sources: dict[str, None] = {}
    for leaf, count in zip(leaves, counts, strict=True):
        best = min(_candidates(leaf, count), key=lambda candidate: candidate[0], default=None)
        if best is None and count:
            return None
        if best is not None:
            sources[best[1]] = None
            people += (
                name.decode(errors="replace") if isinstance(name, bytes) else str(name)
                for name in best[2]
            )
    return Names(people, " and ".join(sources)) if people else None


def _candidates(leaf: Leaf, count: int) -> Iterator[_Candidate]:
    top = next((own for own in leaf.containers if _length(own) < np.inf), None)
    for depth, (container, key) in enumerate(zip(leaf.containers, leaf.keys, strict=True)):
        if isinstance(container, Mapping) and _is_name(key) and not _is_structure(container, key):
            yield _BY_KEY, "the dictionary's keys", [key] * count
        for rank, source, value in _fields(container, key):
            if _is_name(value):
                yield rank + (_OF_WHOLE_STORE if container is top else 0), source, [value] * count
            elif names := _in_parallel(value, leaf, depth, count):
                yield rank, source, names


def _fields(container: Any, key: Any) -> Iterator[tuple[float, str, Any]]:
    """What lies beside `key`, and may name it."""
    if isinstance(container, Mapping):
        for field, value in container.items() if len(container) <= _MOST_FIELDS else ():
            if field != key and (rank := _rank(field)) is not None:
                yield rank, f"the field {field!r}", value
    elif _length(container) <= _MOST_COLUMNS:
        # In a row such as (7, "Ann", template), text names a person better than a number does.
        for value in (value for index, value in enumerate(container) if index != key):
            yield (
                _BY_POSITION + (0 if isinstance(value, str) else 0.01),
                "the values beside the templates",
                value,
            )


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
        return 0 < len(value) <= 256 and not (
            isinstance(value, str) and "/" in value and PHOTO_PATH.search(value)
        )
    return isinstance(value, Integral | UUID) and not isinstance(value, bool)


def _is_structure(container: Mapping[Any, Any], key: Any) -> bool:
    """A field such as `embedding`, or one beside settings such as `version`, names nobody."""
    if isinstance(key, str) and _STRUCTURE.fullmatch(_plain(key)):
        return True
    few = container.values() if len(container) <= _MOST_FIELDS else ()
    return (
        any(isinstance(value, str | int | float) for value in few)
        and sum(isinstance(value, type(container[key])) for value in few) == 1
    )


@lru_cache(maxsize=256)
def _rank(field: Any) -> int | None:
    matches = (isinstance(field, str) and re.fullmatch(own, _plain(field)) for own in _FIELDS)
    return next((rank for rank, match in enumerate(matches) if match), None)


def _plain(field: str) -> str:
    return re.sub("[ _-]", "", field.lower())

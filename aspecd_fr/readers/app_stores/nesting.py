"""The dictionaries, lists and records in which an app keeps its templates."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from aspecd_fr.errors import InputError

MAX_DEPTH = 50
DELETED = object()  # for `rebuilt`

Keys = tuple[Any, ...]


class Face(dict[str, Any]):
    """Stands in for InsightFace's `Face` while a pickle is read, and is written as the real one."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        from insightface.app.common import Face as RealFace

        # With no state, since the real class fails to load one. Setting its items is enough.
        return RealFace, (), None, None, iter(self.items())


@dataclass(frozen=True)
class Leaf:
    """A value that is not looked into any further, and the way to it from the top."""

    value: Any
    containers: tuple[Any, ...]
    keys: Keys  # of each container, the key or index that leads on

    @property
    def place(self) -> str:
        """As Python would reach it, such as `['ann'][0]`."""
        keys = (
            self.keys[1:]
            if self.keys and getattr(self.containers[0], "ndim", 1) == 0
            else self.keys
        )
        plain = (key.item() if isinstance(key, np.generic) else key for key in keys)
        return "".join(f"[{key!r:.60}]" for key in plain)


def leaves(node: Any, containers: tuple[Any, ...] = (), keys: Keys = ()) -> Iterator[Leaf]:
    """In a fixed order. An array or a list of numbers is one leaf."""
    items = None if is_numbers(node) else _items(node)
    if items is None:
        yield Leaf(node, containers, keys)
        return
    check_depth(len(keys))
    for key, child in items:
        yield from leaves(child, (*containers, node), (*keys, key))


def is_numbers(value: Any) -> bool:
    """A numeric array, or a list of numbers. JSON writes a missing number as null."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.dtype.kind in "fiu"
    if not isinstance(value, list | tuple | np.ndarray) or getattr(value, "ndim", 1) != 1:
        return False
    kinds = set(map(type, value)) - {type(None)}
    return bool(kinds) and all(issubclass(kind, Real) for kind in kinds)


def rebuilt(root: Any, changes: Mapping[Keys, Any]) -> Any:
    """A copy with other values at these places. Containers keep their types."""
    changed = {keys[:end] for keys in changes for end in range(len(keys))}

    def copy(node: Any, keys: Keys) -> Any:
        if keys not in changed:
            return changes.get(keys, node)
        items = [(key, copy(child, (*keys, key))) for key, child in _items(node) or ()]
        return _like(node, {key: child for key, child in items if child is not DELETED})

    return copy(root, ())


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise InputError(f"it contains itself, or is nested more than {MAX_DEPTH} levels deep")


def _items(node: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, np.ndarray) and node.dtype.hasobject:
        return enumerate(node if node.ndim else [node.item()])
    return enumerate(node) if isinstance(node, list | tuple | deque) else None


def _like(node: Any, items: dict[Any, Any]) -> Any:
    if isinstance(node, defaultdict):
        return defaultdict(node.default_factory, items)
    if isinstance(node, Mapping):
        return type(node)(items)  # type: ignore[call-arg]
    if isinstance(node, np.ndarray):
        array = np.empty(node.shape, object)
        for index, child in items.items():
            array[index if node.ndim else ()] = child
        return array
    if isinstance(node, deque):
        return deque(items.values(), node.maxlen)
    return getattr(type(node), "_make", type(node))(items.values())

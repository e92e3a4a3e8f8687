"""Typed values as named arrays, which is all that a module file can hold."""

import dataclasses
import json
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from aspecd_fr.templates import Array

T = TypeVar("T")
HALF = {"dtype": np.float16}  # a field's metadata: large, and can do with less precision


def to_arrays(value: Any, name: str = "", dtype: Any = np.float32) -> dict[str, Array]:
    """A dataclass's arrays and numbers, under dotted names such as `router.strips.0`."""
    if value is None:
        return {}
    if dataclasses.is_dataclass(value):
        parts = [
            (field.name, getattr(value, field.name), field.metadata.get("dtype", np.float32))
            for field in dataclasses.fields(value)
        ]
    elif isinstance(value, tuple):
        parts = [(str(place), part, dtype) for place, part in enumerate(value)]
    else:
        return {name: to_json(value) if isinstance(value, str) else np.asarray(value, dtype)}
    return {
        key: array
        for own, part, precision in parts
        for key, array in to_arrays(part, _dotted(name, own), precision).items()
    }


def from_arrays(kind: type[T], arrays: Mapping[str, Array], name: str = "") -> T:
    value: T = _read(kind, arrays, name)
    return value


def to_json(value: object) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def from_json(array: Array) -> Any:
    return json.loads(array.tobytes())


def _read(kind: Any, arrays: Mapping[str, Array], name: str) -> Any:
    def holds(start: str) -> bool:
        return any(key == start or key.startswith(f"{start}.") for key in arrays)

    if isinstance(kind, UnionType) and NoneType in get_args(kind):
        return _read(get_args(kind)[0], arrays, name) if holds(name) else None
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind).items()
        return kind(**{own: _read(hint, arrays, _dotted(name, own)) for own, hint in hints})
    if get_origin(kind) is tuple:
        parts: list[Any] = []
        while holds(place := f"{name}.{len(parts)}"):
            parts.append(_read(get_args(kind)[0], arrays, place))
        return tuple(parts)
    if kind is str:
        return str(from_json(arrays[name]))
    return arrays[name].item() if kind is float else arrays[name].astype(np.float32)


def _dotted(name: str, own: str) -> str:
    return f"{name}.{own}" if name else own

"""Reading a pickle as data only.

A pickle names the functions that rebuild its objects. None of them is imported: each name that a
store needs has a stand-in here, and any other is refused. NumPy's own constructors are not handed
out either, since they can be made to read any bytes as pointers.
"""

import collections
import datetime
import io
import math
import os
import pickle
import re
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.readers.app_stores.nesting import Face, check_depth
from aspecd_fr.templates import Array, Protected

_PLAIN_DTYPE = re.compile(r"[biufSUO]\d{1,9}|[Mm]8")
_CONTAINERS = (dict, list, tuple, collections.deque, np.ndarray)


def read_pickles(content: bytes) -> list[Any]:
    """Every object in the file: an app that appends to its store writes several."""
    file, documents = io.BytesIO(content), []
    limit = 4 * len(content) + 100_000
    while file.tell() < len(content):
        documents.append(_Reader(file, limit).load())
    _Sizes(_CONTAINERS, limit).of(documents)
    return documents


class _Sizes:
    """A few bytes can refer to one list many times, and to those lists again, without end."""

    def __init__(self, kinds: tuple[type, ...], limit: int) -> None:
        self._kinds, self._limit = kinds, limit
        self._known: dict[int, tuple[int, int, Any]] = {}

    def of(self, node: Any, depth: int = 0) -> tuple[int, int]:
        """How many values it holds with every repeat counted, and how deeply they are nested."""
        if isinstance(node, np.ndarray) and not node.dtype.hasobject:
            return node.nbytes // 4, 0
        if id(node) not in self._known:
            check_depth(depth)
            children = node.values() if isinstance(node, dict) else getattr(node, "flat", node)
            inner = [self.of(own, depth + 1) for own in children if isinstance(own, self._kinds)]
            size = (node.size if isinstance(node, np.ndarray) else len(node)) + sum(
                size for size, _ in inner
            )
            height = 1 + max((height for _, height in inner), default=0)
            check_depth(height)
            if size > self._limit:
                raise InputError("it repeats the same values far more often than a store would")
            self._known[id(node)] = size, height, node  # kept, so that its id is not used again
        return self._known[id(node)][:2]


class _Unfinished:
    """An object that the pickle makes first, and gives its state later."""

    def __init__(self, finish: Callable[[Any], Any]) -> None:
        self.finish = finish


class _Memo(dict[int, Any]):
    def __getitem__(self, number: int) -> Any:
        value = super().__getitem__(number)
        return getattr(value, "finished", value) if isinstance(value, _Unfinished) else value


class _Reader(pickle._Unpickler):
    """The unpickler written in Python. The one in C allocates whatever a damaged file asks for."""

    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, file: io.BytesIO, limit: int) -> None:
        super().__init__(file)
        self.memo = _Memo()
        self._tuple_sizes = _Sizes((tuple,), limit)
        self._unfinished = 0

    def load(self) -> Any:
        document = super().load()
        if self._unfinished:
            raise ValueError("an array has no values")
        return document

    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        known = known.replace("__builtin__.", "builtins.").replace("pathlib._local.", "pathlib.")
        if known in _FINISHED_LATER:
            return partial(self._begin, _FINISHED_LATER[known])
        if known in _STAND_INS:
            return _STAND_INS[known]
        raise InputError(
            f"it holds a {known[:100]}, and rebuilding that would run code from the pickle. If you "
            "trust the file, load it in your own program, and pass its embeddings to "
            "aspecd_fr.protect_batch",
            code="unsafe_pickle",
        )

    def _begin(self, finish: Callable[..., Any], *arguments: Any) -> _Unfinished:
        self._unfinished += 1
        return _Unfinished(partial(finish, arguments))

    def _new(self) -> None:
        arguments, kind = self.stack.pop(), self.stack.pop()
        self.stack.append(kind(*arguments))

    def _build(self) -> None:
        state, made = self.stack.pop(), self.stack[-1]
        if isinstance(made, _Unfinished) and not hasattr(made, "finished"):
            self.stack[-1] = vars(made)["finished"] = made.finish(state)
            self._unfinished -= 1
        elif isinstance(made, Face):  # whose attributes repeat its items
            made.update(state | made)
        else:
            raise ValueError(f"a {type(made).__name__} has no state")

    def _bytearray(self) -> None:
        size = int.from_bytes(self.read(8), "little")
        self.stack.append(bytearray(self.read(size)))

    def _tuple(self, load: Callable[["_Reader"], None]) -> None:
        """A tuple may be hashed as a key, which overflows the stack if it is nested too deeply."""
        load(self)
        self._tuple_sizes.of(self.stack[-1])


_INHERITED: dict[int, Any] = pickle._Unpickler.dispatch
_TUPLES = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
_UNUSED = pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.NEWOBJ_EX  # which bypass the stand-ins
_OWN: dict[int, Any] = {
    pickle.NEWOBJ[0]: _Reader._new,
    pickle.BUILD[0]: _Reader._build,
    pickle.BYTEARRAY8[0]: _Reader._bytearray,
    **{code: partial(_Reader._tuple, load=_INHERITED[code]) for code in _TUPLES},
}
_Reader.dispatch = {code: load for code, load in _INHERITED.items() if code not in _UNUSED} | _OWN


def _dtype(arguments: tuple[Any, ...], state: tuple[Any, ...]) -> np.dtype[Any]:
    code, byte_order = arguments[0], state[1]
    if not _PLAIN_DTYPE.fullmatch(code):
        raise InputError(f"it holds an array of the NumPy type {code[:20]}, which is not supported")
    if code[0] in "Mm":
        unit, count = state[8][1][:2]
        code = f"{code}[{int(count)}{unit.decode()}]"
    return np.dtype("O" if code[0] == "O" else code).newbyteorder(byte_order)


def _array(_: tuple[Any, ...], state: tuple[Any, ...]) -> Array:
    _, shape, dtype, is_fortran, values = state
    if not dtype.hasobject:
        return _from_buffer(values, dtype, shape, "F" if is_fortran else "C")
    if len(values) != math.prod(shape):
        raise ValueError("an array has too few values")
    return np.fromiter(values, object, len(values)).reshape(shape)


def _from_buffer(content: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Array:
    if not isinstance(content, bytes | bytearray) or not isinstance(dtype, np.dtype):
        raise ValueError("an array is malformed")
    values = np.frombuffer(content, dtype)  # which refuses to make objects
    shaped = (
        values.reshape(shape, order=order)
        if axes is None
        else values.reshape(shape).transpose(axes)
    )
    return shaped.copy("K")


def _scalar(dtype: np.dtype[Any], content: bytes) -> Any:
    return _from_buffer(content, dtype, (1,), "C")[0] if dtype.itemsize else dtype.type()


def _marked(values: Array, modules: str, suppress: tuple[str, ...]) -> Protected:
    return Protected.mark(values, str(modules), tuple(map(str, suppress)))


def _attribute(owner: object, name: str) -> Callable[..., Protected]:
    if (owner, name) != ("Protected", "mark"):
        raise InputError("it asks for an attribute of an object, which could run code")
    return _marked


def _reconstructed(kind: Any, _: Any, state: Any) -> Any:
    return kind() if state is None else kind(state)


_FINISHED_LATER: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": _array,
    "uuid.UUID": lambda _, state: uuid.UUID(int=state["int"]),
}
_STAND_INS: dict[str, Any] = {
    "numpy.ndarray": "ndarray",
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "insightface.app.common.Face": Face,
    "aspecd_fr.templates.Protected": "Protected",
    "aspecd_fr.templates.Protected.mark": _marked,
    "builtins.getattr": _attribute,
    "builtins.object": "object",
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    "copy_reg._reconstructor": _reconstructed,
    "pathlib.PosixPath": Path if os.name == "posix" else PurePosixPath,
    "pathlib.WindowsPath": Path if os.name == "nt" else PureWindowsPath,
} | {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (
        *(dict, list, set, frozenset, int, float),
        *(collections.OrderedDict, collections.defaultdict, collections.deque),
        *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    )
}

"""The files in which apps keep their templates, read and written in the app's own form."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aspecd_fr.errors import AspecdError, InputError
from aspecd_fr.files import StrPath
from aspecd_fr.readers.app_stores import documents
from aspecd_fr.readers.app_stores.contents import Contents
from aspecd_fr.readers.app_stores.nesting import is_numbers
from aspecd_fr.readers.template_files import map_rows, marked, write_scattered
from aspecd_fr.templates import Array, as_templates

Parts = Iterable[tuple[Array, Array]]  # the numbers of some rows, and those rows

_NPY, _NPZ, _PICKLE, _JSON, _FAISS = (
    "NumPy .npy file",
    "NumPy .npz file",
    "pickle",
    "JSON file",
    "FAISS index",
)
_SUFFIXES = {
    ".npy": _NPY,
    ".npz": _NPZ,
    **dict.fromkeys([".pkl", ".pickle"], _PICKLE),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], _JSON),
    ".faiss": _FAISS,
}
_STARTS = {
    (np.lib.format.MAGIC_PREFIX,): _NPY,
    (b"PK",): _NPZ,
    (b"\x80", b"(d", b"(l", b"}q", b"]q"): _PICKLE,
    (b"{", b"["): _JSON,
    (b"Ix", b"Iw", b"Iv", b"IH", b"IB", b"IN"): _FAISS,
}
_READERS = {
    _NPY: documents.read_npy,
    _NPZ: documents.read_npz,
    _PICKLE: documents.read_pickle,
    _JSON: documents.read_json,
}


@dataclass(frozen=True)
class Store:
    name: str  # for messages
    rows: Callable[[], Array]  # a file is mapped anew each time, or its pages would pile up
    contents: Contents | None = None  # None where there is nothing but rows
    path: Path | None = None  # None for a store in memory
    by_distance: bool = False  # a FAISS index that reports squared distances


@dataclass(frozen=True)
class StoreFile:
    store: Store
    write: Callable[[Parts, Path], None]  # a file of the same form, with these rows instead


def open_store(path: StrPath, length: int) -> StoreFile:
    """`length` is that of the recogniser's templates. Rows are not marked by the file's sidecar."""
    path = Path(path)
    form = _form(path)
    if form == _FAISS:
        from aspecd_fr.readers.app_stores.faiss_index import AppIndex

        index = AppIndex.read(path)
        store = Store(str(path), lambda: index.rows, path=path, by_distance=index.by_distance)
        return StoreFile(store, lambda parts, to: index.write(gathered(parts, index.rows), to))
    if form == _NPY and (shape := _matrix_shape(path)):
        store = Store(str(path), lambda: np.atleast_2d(map_rows(path)), path=path)
        return StoreFile(store, lambda parts, to: write_scattered(to, shape, parts))
    with _reading(str(path), form):
        root, write_root = _READERS[form](path)
    contents = _contents(root, length, str(path))

    def write(parts: Parts, to: Path) -> None:
        with to.open("wb") as file:
            write_root(contents.with_rows(gathered(parts, contents.rows)), file)

    return StoreFile(Store(str(path), lambda: contents.rows, contents, path), write)


def store_in_memory(templates: Any, length: int, name: str) -> tuple[Store, Callable[[Array], Any]]:
    """The store, and a function that makes its like with other rows."""
    if type(templates).__module__.startswith("faiss"):
        from aspecd_fr.readers.app_stores.faiss_index import AppIndex

        index = AppIndex(templates, name)
        return Store(name, lambda: index.rows, by_distance=index.by_distance), index.with_rows
    if _is_matrix(templates):
        rows = as_templates(templates)
        rows = np.atleast_2d(rows) if rows.size else np.empty((0, length), np.float32)
        return Store(name, lambda: rows), lambda new: new
    contents = _contents(templates, length, name)
    return Store(name, lambda: contents.rows, contents), contents.with_rows


def store_rows(path: StrPath, length: int) -> Array:
    """The templates of any kind of store, a row each; marked if it is protected."""
    return marked(open_store(path, length).store.rows(), path)


def named_templates(path: StrPath, length: int) -> tuple[list[str], Array, str]:
    """A name a row, the rows, and where in the store the names are, in words."""
    store = open_store(path, length).store
    if store.contents is None or (names := store.contents.names) is None:
        raise InputError(
            f"{path} does not say whose each template is; keep the names as a dictionary's keys, "
            "or in a field called 'person' or 'name'",
            code="no_names",
        )
    return names.people, marked(store.rows(), path), names.source


def require_same_form(source: Path, target: Path) -> None:
    form, asked = _form(source), _SUFFIXES.get(target.suffix.lower())
    if asked not in (None, form) and source.suffix.lower() != target.suffix.lower():
        raise InputError(
            f"{source} is a {form}, and the new store will be one too; "
            f"give it a name that does not end in {target.suffix}"
        )


def gathered(parts: Parts, like: Array) -> Array:
    rows = np.empty(like.shape, np.float32)
    for numbers, part in parts:
        rows[numbers] = part
    return rows


def _form(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(16)
    by_content = (form for starts, form in _STARTS.items() if start.lstrip().startswith(starts))
    if form := next(by_content, _SUFFIXES.get(path.suffix.lower())):
        return form
    raise InputError(
        f"{path} is not a pickle, a NumPy or JSON file, or a FAISS index. For a database or any "
        "other store, read the embeddings in your own program and pass them to "
        "aspecd_fr.protect_batch; docs/existing-apps.md has a recipe"
    )


def _matrix_shape(path: Path) -> tuple[int, ...] | None:
    """Of a `.npy` file that holds nothing but rows."""
    try:
        rows = map_rows(path)
    except InputError:
        return None
    if path.stat().st_size > getattr(rows.base, "offset", 0) + rows.nbytes:
        raise InputError(f"{path} has more after its first array; save several arrays as a .npz")
    return rows.shape if rows.ndim in (1, 2) and rows.dtype.kind != "V" else None


def _is_matrix(value: Any) -> bool:
    if isinstance(value, list | tuple):
        rows = [value] if is_numbers(value) else value
        return all(is_numbers(row) and np.ndim(row) == 1 for row in rows)
    return (
        hasattr(type(value), "__array__")
        and np.ndim(value) in (1, 2)
        and np.asarray(value).dtype != object
    )


def _contents(root: Any, length: int, name: str) -> Contents:
    with _reading(name, "store"):
        contents = Contents(root, length)
    if not len(contents.rows) and not contents.is_empty:
        seen = "".join(f"; {own.place} looks like {own.kind}" for own in contents.leftovers[:3])
        raise InputError(
            f"{name} holds no array or list of {length} numbers, which is the length of this "
            f"recogniser's templates{seen}. Decode the embeddings in your own program and pass "
            "them to aspecd_fr.protect_batch",
            code="no_templates",
        )
    return contents


@contextmanager
def _reading(name: str, form: str) -> Iterator[None]:
    try:
        yield
    except AspecdError as error:
        raise InputError(f"{name} cannot be read: {error}", error.code) from None
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can make a parser raise anything
        raise InputError(f"{name} is not a whole {form}: {error!r:.200}") from None

"""NumPy files of templates. A sidecar marks a protected file, so it is not protected twice."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError
from aspecd_fr.files import StrPath, private_file
from aspecd_fr.names import Profile
from aspecd_fr.templates import Array, Protected

_FINGERPRINT_BYTES = 1 << 16


def load_templates(path: StrPath) -> Array:
    """Map a `.npy` file into memory, a template a row; marked if it is protected."""
    with _as_numpy(path):
        values = np.atleast_2d(np.asarray(np.lib.format.open_memmap(path, mode="r")))
    mark = read_mark(path)
    return Protected.mark(values, *mark) if mark else values


def load_raw(path: StrPath) -> Array:
    templates = load_templates(path)
    if isinstance(templates, Protected):
        raise InputError(f"{path} is already protected, and this needs raw templates")
    return templates


def stream_rows(path: StrPath) -> tuple[tuple[int, ...], Iterator[Array]]:
    """The shape of a `.npy` file and its rows, a chunk at a time, however large it is."""
    with _as_numpy(path), Path(path).open("rb") as file:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0
            if first_version
            else np.lib.format.read_array_header_2_0
        )
        shape, by_columns, dtype = read(file)
        start = file.tell()
        if Path(path).stat().st_size < start + math.prod(shape) * dtype.itemsize or dtype.hasobject:
            raise ValueError("it is cut short, or holds Python objects")
    if by_columns or len(shape) != 2:
        whole = np.asarray(load_templates(path))
        return shape, (whole[rows] for rows in chunks(len(whole)))
    row = np.dtype((dtype, (shape[1],)))
    return shape, (
        np.fromfile(path, row, rows.stop - rows.start, offset=start + rows.start * row.itemsize)
        for rows in chunks(shape[0])
    )


def write_rows(draft: Path, shape: tuple[int, ...], parts: Iterable[Array]) -> None:
    """Write a `.npy` file of float32 piece by piece."""
    with draft.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts:
            file.write(np.ascontiguousarray(part, "<f4").tobytes())


def write_mark(path: StrPath, draft: Path, modules: str, suppress: Profile) -> None:
    """Mark `path` before `draft` takes its place, so it is never there unmarked."""
    if not suppress:
        _sidecar(path).unlink(missing_ok=True)
        return
    mark = {"modules": modules, "suppress": suppress, "fingerprint": _fingerprint(draft)}
    with private_file(_sidecar(path)) as sidecar:
        sidecar.write_text(json.dumps(mark), encoding="utf-8")


def read_mark(path: StrPath) -> tuple[str, Profile] | None:
    sidecar = _sidecar(path)
    if not sidecar.exists():
        return None
    try:
        mark = json.loads(sidecar.read_bytes())
        # A sidecar left from an earlier file of this name must not pass raw values as protected.
        if mark["fingerprint"] != _fingerprint(Path(path)):
            raise InputError(
                f"{path} has changed since it was protected; if it now holds raw templates, "
                f"delete {sidecar}"
            )
        return str(mark["modules"]), tuple(map(str, mark["suppress"]))
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(f"{sidecar} is damaged, so {path} may or may not be protected") from None


@contextmanager
def _as_numpy(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, SyntaxError, TypeError, TokenError) as error:
        raise InputError(f"{path} is not a whole NumPy .npy file of numbers: {error}") from None


def _sidecar(path: StrPath) -> Path:
    return Path(f"{path}.protected.json")


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_FINGERPRINT_BYTES)
        file.seek(max(0, path.stat().st_size - _FINGERPRINT_BYTES))
        return hashlib.sha256(start + file.read()).hexdigest()

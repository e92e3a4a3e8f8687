"""NumPy files of templates. A sidecar marks a protected file, so it is not protected twice."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.files import StrPath, private_file
from aspecd_fr.names import Profile
from aspecd_fr.templates import Array, Protected

_FINGERPRINT_BYTES = 1 << 16


def load_templates(path: StrPath) -> Array:
    """Map a `.npy` file into memory, a template a row; marked if it is protected."""
    return marked(np.atleast_2d(map_rows(path)), path)


def marked(rows: Array, path: StrPath) -> Array:
    """The rows of the file at `path`, marked as its sidecar says."""
    mark = read_mark(path)
    return Protected.mark(rows, *mark) if mark else rows


def load_raw(path: StrPath) -> Array:
    templates = load_templates(path)
    if isinstance(templates, Protected):
        raise InputError(f"{path} is already protected, and this needs raw templates")
    return templates


def map_rows(path: StrPath) -> Array:
    with _as_numpy(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def write_scattered(
    draft: Path, shape: tuple[int, ...], parts: Iterable[tuple[Array, Array]]
) -> None:
    """Write a `.npy` file of float32 from parts: the rising numbers of rows, and those rows."""
    with draft.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        for numbers, rows in parts:
            breaks = np.flatnonzero(np.diff(numbers) != 1) + 1
            runs = np.split(np.ascontiguousarray(rows, "<f4"), breaks)
            for first, run in zip(numbers[np.r_[0, breaks]].tolist(), runs, strict=True):
                file.seek(start + first * run[0].nbytes)
                file.write(run.tobytes())


def write_mark(path: StrPath, draft: Path, source: Path, modules: str, suppress: Profile) -> None:
    """Mark `path` before `draft` takes its place, so it is never there unmarked."""
    if not suppress:
        _sidecar(path).unlink(missing_ok=True)
        return
    mark: dict[str, object] = {
        "modules": modules,
        "suppress": suppress,
        "fingerprint": _fingerprint(draft),
    }
    mark["versions"] = _versions(source, draft)
    with private_file(_sidecar(path)) as sidecar:
        sidecar.write_text(json.dumps(mark), encoding="utf-8")


def was_made_from(path: Path, source: Path) -> bool:
    """Whether `path` is the protected copy of `source`, and neither has changed since."""
    try:
        return bool(json.loads(_sidecar(path).read_bytes())["versions"] == _versions(source, path))
    except (OSError, ValueError, KeyError, TypeError):
        return False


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


def _versions(*paths: Path) -> str:
    versions = [
        (_fingerprint(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths
    ]
    return hashlib.sha256(repr(versions).encode()).hexdigest()


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_FINGERPRINT_BYTES)
        file.seek(max(0, path.stat().st_size - _FINGERPRINT_BYTES))
        return hashlib.sha256(start + file.read()).hexdigest()

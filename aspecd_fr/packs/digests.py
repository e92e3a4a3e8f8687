"""The SHA-256 of a model file, computed once while the file stays the same."""

import hashlib
from functools import lru_cache
from pathlib import Path

from aspecd_fr.files import StrPath


def file_digest(path: StrPath) -> str:
    status = Path(path).stat()
    return _digest(Path(path).resolve(), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=32)
def _digest(path: Path, _size: int, _modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

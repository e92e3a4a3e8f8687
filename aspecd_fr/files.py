"""Paths, home folders, and private files that appear whole or not at all."""

import hmac
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aspecd_fr.errors import InputError

StrPath = str | os.PathLike[str]
_NO_HOME = Path("/")
LONGEST_PATH = 1024  # longer text may be a photo in base64, which no message may hold


@contextmanager
def private_file(path: StrPath) -> Iterator[Path]:
    """Yield a temporary file that only its owner can read. On success it replaces `path`."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".part")
    os.close(handle)
    draft = Path(name)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def refuse_to_overwrite(*paths: StrPath) -> None:
    for path in map(Path, paths):
        if path.is_file() and path.stat().st_size:
            raise InputError(f"{path} already exists; name another file, or delete it first")


def path_of(source: object) -> str | None:
    """The path that a photo was given by, if it was given by one."""
    path = os.fsdecode(source) if isinstance(source, str | os.PathLike) else None
    return path if path and len(path) <= LONGEST_PATH else None


def keyed_digest(key: bytes, content: bytes | memoryview) -> bytes:
    """An HMAC by which a gallery recognises a photo that it has already enrolled."""
    return hmac.digest(key, content, "sha256")[:16]


def user_home() -> Path:
    """The user's home folder. A user who has none gets `/`, as Docker and Kubernetes give them."""
    try:
        return Path.home()
    except RuntimeError:  # no HOME, and no entry in the password database
        return _NO_HOME


def expand_user(path: StrPath) -> Path:
    """Replace a leading `~` with the home folder, as a shell does.

    Raises:
        InputError: The path starts with `~/`, and this user has no home folder.
    """
    path = Path(path)
    try:
        return path.expanduser()
    except RuntimeError:
        if path.parts[0] != "~":  # a name such as "~old.gallery", which names no user
            return path
        raise InputError(
            f"{path} starts with ~, but this user has no home folder; set HOME or give a full path",
            "no_home",
        ) from None


def home() -> Path:
    """The folder for trained modules and caches. It may not exist, or may be read-only."""
    return expand_user(os.environ.get("ASPECD_FR_HOME") or user_home() / ".aspecd-fr")


def require_writable(folder: Path, advice: str = "set ASPECD_FR_HOME to another folder") -> Path:
    """Create the folder if need be. Call this before long work whose result is saved there.

    Raises:
        InputError: Nothing can be written there. The message ends with `advice`.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"cannot write to {folder} ({error.strerror}); {advice}", "not_writable"
        ) from None
    return folder

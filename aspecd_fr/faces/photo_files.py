"""A photo's bytes, from a path or an open file, up to a limit."""

import io
import stat
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from aspecd_fr.errors import PhotoError
from aspecd_fr.files import LONGEST_PATH

MAX_FILE_BYTES = 512 * 1024**2

_rewinding = threading.Lock()


def refuse_encoded_photo(path: Path) -> None:
    """Refuse base64 that was given as a path, before any message can quote it."""
    if len(str(path)) > LONGEST_PATH or str(path).startswith("data:image"):
        raise PhotoError("this text is not a path; decode base64 to bytes first", "not_a_photo")


def read_path(path: Path) -> bytes:
    refuse_encoded_photo(path)
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
            return path.read_bytes()
    except (OSError, ValueError) as error:
        raise _unreadable(error) from None
    raise (
        _too_many_bytes()
        if stat.S_ISREG(status.st_mode)
        else PhotoError("not a file", "unreadable")
    )


def read_open_file(file: Any) -> bytes:
    """Read the whole file. Like Pillow, rewind it first if it can seek."""
    content = io.BytesIO()
    try:
        rewinds = hasattr(file, "seekable") and file.seekable()
        with _rewinding if rewinds else nullcontext():  # two jobs can have the same file
            if rewinds:
                file.seek(0)
            while content.tell() <= MAX_FILE_BYTES and (part := file.read(1 << 20)):
                content.write(part)
    except (TypeError, UnicodeError):
        raise PhotoError("the file must be open for bytes, as with 'rb'", "unreadable") from None
    except (OSError, ValueError) as error:
        raise _unreadable(error) from None
    if content.tell() > MAX_FILE_BYTES:
        raise _too_many_bytes()
    return content.getvalue()


def _unreadable(error: Exception) -> PhotoError:
    return PhotoError(f"cannot be read: {getattr(error, 'strerror', None) or error}", "unreadable")


def _too_many_bytes() -> PhotoError:
    limit = f"{MAX_FILE_BYTES >> 20} MiB"
    return PhotoError(f"the file is larger than the limit of {limit}", "too_large")

"""Secret keys. A key seals a gallery, and rotates the templates in an app's own store."""

import hashlib
import hmac
import os
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from aspecd_fr.errors import InputError, SecretKeyError
from aspecd_fr.files import StrPath, expand_user
from aspecd_fr.progress import say
from aspecd_fr.templates import Array, Matrix

KEEP_THE_KEY = (
    "Keep a copy of it, apart from the gallery and its backups: without it, nobody can read them."
)
_BYTES = 32


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    @property
    def fingerprint(self) -> str:
        """Tells a wrong key from the right one, and nothing of either."""
        return hmac.digest(self.secret, b"fingerprint", "sha256")[:16].hex()

    def rotation(self, length: int, purpose: str = "templates") -> Matrix:
        return _rotation(self, length, purpose)

    def masked(self, salt: bytes) -> bytes:
        """Its own inverse."""
        mask = hmac.digest(self.secret, b"salt", "sha256")
        return bytes(a ^ b for a, b in zip(salt, mask, strict=True))

    def disguised(self, axes: Array) -> Array:
        """Axes for the span of rotated templates. The true ones would give the rotation away."""
        lengths = np.linalg.norm(axes.astype(np.float32), axis=0)
        mixed = (axes / lengths) @ self.rotation(len(lengths), "axes")
        even = np.sqrt(np.square(lengths).mean())
        return np.asarray(self.rotation(len(axes)).T @ mixed * even, np.float16)


def keygen(path: StrPath) -> None:
    """Write a new secret key, in a file that only its owner can read.

    Args:
        path: Where to write it. Keep it, and a copy of it, apart from the gallery and its backups.

    Raises:
        InputError: There is a file at `path` already. A key is never overwritten.
        OSError: The key could not be written. No file is left behind.

    Example:
        >>> aspecd_fr.keygen("site.key")
    """
    path = expand_user(path)
    if re.fullmatch(f"[0-9a-fA-F]{{{2 * _BYTES}}}", path.name.strip()):
        raise SecretKeyError("this is a key itself; give the name of the file that holds it")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    except FileExistsError:
        raise InputError(f"{path} already exists, and is never overwritten", "exists") from None
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(f"{secrets.token_hex(_BYTES)}\n")
            file.flush()
            os.fsync(descriptor)
    except BaseException:
        path.unlink()
        raise
    # The file's name must be on disk before anything is sealed with it. Windows opens no folder.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def is_new_key(path: StrPath | None) -> bool:
    """Whether a key file is named that is not there yet."""
    return path is not None and not os.path.lexists(expand_user(path))


def find_or_make_key(path: StrPath | None) -> Key | None:
    """For a new gallery. A missing file in `ASPECD_FR_KEY` is more likely a fault than a wish."""
    if path is not None and is_new_key(path):
        keygen(path)
        say(f"Made the key {path}. {KEEP_THE_KEY}")
    return find_key(path)


def find_key(path: StrPath | None) -> Key | None:
    """From the file that is named, or else from the one in `ASPECD_FR_KEY`."""
    if path is None and not (path := os.environ.get("ASPECD_FR_KEY")):
        return None
    # No message repeats the path: it may be the key itself, given by mistake.
    try:
        with expand_user(path).open("rb") as file:
            secret = bytes.fromhex(file.read(1024).decode("utf-8-sig"))
    except OSError as error:
        raise SecretKeyError(f"the key file cannot be read: {error.strerror}") from None
    except (ValueError, TypeError):
        secret = b""
    if len(secret) != _BYTES:
        raise SecretKeyError("the key is not a file that `aspecd-fr keygen` wrote")
    return Key(secret)


@lru_cache(maxsize=8)
def _rotation(key: Key, length: int, purpose: str) -> Matrix:
    """Uniform over all rotations. NumPy's generators are not used: their streams may change."""
    stream = hashlib.shake_256(key.secret + purpose.encode()).digest(8 * length**2)
    radius, angle = (np.frombuffer(stream, "<u4").reshape(2, length, length) + 0.5) / 2**32
    basis, triangle = np.linalg.qr(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))
    return np.asarray(basis * np.sign(np.diag(triangle)), np.float32)

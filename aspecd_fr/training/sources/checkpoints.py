"""Embedding a batch of photos only once, so that a training run that was stopped can resume.

A checkpoint holds raw templates, perhaps of private photos. So it is encrypted with the hash of
its photos: only someone who has all of them, and could embed them anyway, can read it.
"""

import hashlib
import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from aspecd_fr import __version__
from aspecd_fr.faces.engine import Engine, Job
from aspecd_fr.files import home, private_file
from aspecd_fr.templates import Matrix
from aspecd_fr.training.spoiling import spoilt_job

_NONCE_BYTES = 12


def checkpoint_folder() -> Path:
    return home() / "cache" / "training"


def embedded(
    photos: Sequence[Path | bytes],
    engine: Engine,
    advance: Callable[[int], object],
    kinds: Sequence[int] = (),
) -> Matrix:
    """A template for each photo, which is all zeros if the photo shows no usable face.

    With `kinds`, each face is first spoilt in that way. `advance` is told of finished photos.
    """
    # Another release may spoil faces differently.
    about = engine.recogniser.digest, (__version__, *kinds) if kinds else ()
    key = hashlib.sha256(repr(about).encode() + b"".join(map(_digest, photos))).digest()
    path = checkpoint_folder() / hashlib.sha256(key).hexdigest()
    if (kept := _read(path, key)) is not None:
        advance(len(photos))
        return kept
    found = {}
    jobs = map(spoilt_job, photos, kinds) if kinds else map(Job, photos)
    for row, analysis in enumerate(engine.analyse(jobs)):
        if analysis.faces:
            found[row] = analysis.faces[0].template
        advance(1)
    templates = np.zeros((len(photos), max(map(len, found.values()), default=0)), np.float32)
    for row, template in found.items():
        templates[row] = template
    _write(path, key, templates)
    return templates


def _digest(photo: Path | bytes) -> bytes:
    if isinstance(photo, bytes):
        return hashlib.sha256(photo).digest()
    if photo.is_file():
        with suppress(OSError), photo.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return bytes(32)


def _read(path: Path, key: bytes) -> Matrix | None:
    try:
        content = path.read_bytes()
        plain = AESGCM(key).decrypt(content[:_NONCE_BYTES], content[_NONCE_BYTES:], None)
    except (OSError, InvalidTag, ValueError):  # missing or damaged
        return None
    return np.asarray(np.load(io.BytesIO(plain)))


def _write(path: Path, key: bytes, templates: Matrix) -> None:
    plain, nonce = io.BytesIO(), os.urandom(_NONCE_BYTES)
    np.save(plain, templates)
    with private_file(path) as draft:
        draft.write_bytes(nonce + AESGCM(key).encrypt(nonce, plain.getvalue(), None))

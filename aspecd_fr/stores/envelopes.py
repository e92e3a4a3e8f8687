"""What surrounds each byte string in a store: a checksum and, in a sealed gallery, encryption.

This is the one layer that seals. Both stores keep whatever bytes it gives them.
"""

import os
import struct
import zlib
from hashlib import blake2b
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

Kind = Literal[b"setting", b"record", b"block", b"log entry"]
Place = int | bytes  # a record's number, a setting's name, a block's stamp or an entry's token

_FRAME = struct.Struct("<II")  # checksum, length
_LENGTH = struct.Struct("<I")
_NONCE_BYTES = 12


class Envelope:
    """A checksum. It covers where the content belongs, so content that has strayed shows too."""

    sealed = False

    def wrap(self, content: bytes, kind: Kind, place: Place, size: int = 1) -> bytes:
        """A sealed envelope hides the content's length by padding it to a multiple of `size`."""
        return _FRAME.pack(_checksum(content, place), len(content)) + content

    def unwrap(self, stored: object, kind: Kind, place: Place) -> bytes | None:
        """None if this is not what `wrap` gave for this place. Zeros may follow it."""
        if not isinstance(stored, bytes) or len(stored) < _FRAME.size:
            return None
        checksum, length = _FRAME.unpack_from(stored)
        content = stored[_FRAME.size : _FRAME.size + length]
        return content if _checksum(content, place) == checksum else None

    def bucket(self, name: str) -> int:
        """A few bits of a hash, so that an index can find a record without holding its name."""
        return zlib.crc32(name.encode()) & 0xFFFFFF

    def stored_token(self, token: bytes) -> bytes:
        """The key of the row that holds the erasure log's entry for this token."""
        return token

    def token(self, stored: bytes) -> bytes | None:
        """The inverse of `stored_token`."""
        return stored


class SealedEnvelope(Envelope):
    """AES-256-GCM with a fresh nonce, inside the checksum, which anyone can still check.

    The keys are derived from the secret and the gallery's random id, and the associated data is the
    kind and the place. So nothing decrypts in another gallery, or in another place of this one.
    """

    sealed = True

    def __init__(self, secret: bytes, gallery_id: bytes) -> None:
        keys = HKDF(SHA256(), 144, gallery_id, b"aspecd-fr sealed gallery").derive(secret)
        self._contents, self._tokens = AESGCM(keys[:32]), AESSIV(keys[32:96])
        self._name_key = keys[96:128]
        self.key_check = keys[128:]  # stored, to tell a wrong key from an altered gallery

    def wrap(self, content: bytes, kind: Kind, place: Place, size: int = 1) -> bytes:
        padded = b"".join((_LENGTH.pack(len(content)), content, bytes(-len(content) % size)))
        nonce = os.urandom(_NONCE_BYTES)
        encrypted = self._contents.encrypt(nonce, padded, _associated_data(kind, place))
        return super().wrap(nonce + encrypted, kind, place)

    def unwrap(self, stored: object, kind: Kind, place: Place) -> bytes | None:
        content = memoryview(super().unwrap(stored, kind, place) or b"")
        nonce, encrypted = content[:_NONCE_BYTES], content[_NONCE_BYTES:]
        try:
            padded = self._contents.decrypt(nonce, encrypted, _associated_data(kind, place))
        except (InvalidTag, ValueError):
            return None
        return padded[_LENGTH.size : _LENGTH.size + _LENGTH.unpack_from(padded)[0]]

    def bucket(self, name: str) -> int:
        return (
            int.from_bytes(blake2b(name.encode(), digest_size=4, key=self._name_key).digest()) >> 1
        )

    def stored_token(self, token: bytes) -> bytes:
        # Whoever has an unsealed backup from before could otherwise look a name up.
        return self._tokens.encrypt(token, None)

    def token(self, stored: bytes) -> bytes | None:
        try:
            return self._tokens.decrypt(stored, None)
        except (InvalidTag, ValueError):
            return None


UNSEALED = Envelope()


def _checksum(content: bytes, place: Place) -> int:
    return zlib.crc32(content, ~(place if isinstance(place, int) else zlib.crc32(place)) % 2**32)


def _associated_data(kind: Kind, place: Place) -> bytes:
    return b"%b %d" % (kind, place) if isinstance(place, int) else b"%b %b" % (kind, place)

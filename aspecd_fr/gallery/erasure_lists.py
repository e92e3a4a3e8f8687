"""The erasure log as a file, for restoring a backup when the gallery itself is lost.

The list lacks the salt that its tokens were made with, so on its own it cannot confirm a name.
That of a sealed gallery is sealed too.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Any

from aspecd_fr.errors import GalleryError, InputError, SecretKeyError
from aspecd_fr.files import StrPath, private_file, refuse_to_overwrite
from aspecd_fr.gallery.erasure_log import KINDS, ErasureLog, LogEntry
from aspecd_fr.gallery.opening import read_header
from aspecd_fr.protection.keys import Key
from aspecd_fr.stores.envelopes import Kind, SealedEnvelope
from aspecd_fr.stores.places import open_store
from aspecd_fr.stores.records import NEVER, timestamp

_MAX_BYTES = 2 * 1024**3
_PLACE: tuple[Kind, bytes] = b"setting", b"exported erasure log"
_PADDED_BYTES = 1 << 16
_OPTIONAL = (
    "sequence",
    "expiry_events",
    "expiry_in_doubt",
    "uids",
    "former_uids",
    "editions",
    "replaced_editions",
)


def as_json(log: ErasureLog) -> dict[str, Any]:
    logged = sorted(log.entries().items(), key=lambda item: (item[1].time, item[0]))
    entries = [_to_json(token, entry) for token, entry in logged]
    return {"gallery": log.owner, "erasures": entries, "checksum": _checksum(entries)}


def save(log: ErasureLog, path: StrPath, key: Key | None) -> None:
    """Sealed, if there is a key. It may take the place of this gallery's earlier list only."""
    _check_replaceable(log, Path(path), key)
    content = as_json(log)
    if key:
        sealed = _envelope(key, log.owner).wrap(
            json.dumps(content).encode(), *_PLACE, _PADDED_BYTES
        )
        content = {"gallery": log.owner, "sealed": base64.b64encode(sealed).decode()}
    with private_file(path) as draft:
        draft.write_text(json.dumps(content) + "\n", encoding="utf-8")


def _check_replaceable(log: ErasureLog, path: Path, key: Key | None) -> None:
    """The file may be all that remembers some erasures."""
    try:
        earlier = _read(path, log.owner, key)
    except SecretKeyError:  # this gallery's, from before its key was changed
        return
    except (InputError, OSError) as error:
        if getattr(error, "code", None) == "other_gallery":
            cure = (
                "keep it, since `restore` needs it if that gallery is lost, and name another file"
            )
            raise InputError(f"{error}; {cure}", "other_gallery") from None
        refuse_to_overwrite(path)
        return
    own, since = log.entries(list(earlier)), log.purged_before
    for token, entry in earlier.items():
        is_known = token in own and own[token].kind == "forgotten"
        if entry.kind == "forgotten" and entry.time >= since and not is_known:
            raise InputError(
                f"{path} has erasures that this gallery lacks, so it is not overwritten; apply "
                f"them with `aspecd-fr restore BACKUP GALLERY --erasures {path}`",
                "fuller_list",
            )


def load(place: StrPath, owner: str, key: Key | None) -> dict[bytes, LogEntry]:
    """From a list, or from a gallery, which may be too damaged to open for anything else."""
    with closing(open_store(place)) as store:
        try:
            if not store.format():
                raise InputError(f"there is no list of erasures at {store.name}", "bad_list")
        except GalleryError:
            if not Path(place).is_file():
                raise
            return _read(Path(place), owner, key)
        header = read_header(store)
        log = header.open(key if header.seal else None, migrate=False).history.log
        _check_owner(store.name, log.owner, owner)
        return log.entries()


def _read(path: Path, owner: str, key: Key | None) -> dict[bytes, LogEntry]:
    content = _parsed(path)
    _check_owner(path, content["gallery"], owner)
    with _as_a_list(path):
        if "sealed" in content:
            if key is None:
                raise SecretKeyError(f"{path} is sealed, and needs the gallery's key", "no_key")
            opened = _envelope(key, owner).unwrap(base64.b64decode(content["sealed"]), *_PLACE)
            if opened is None:
                raise SecretKeyError(f"{path} has another key, or was altered", "wrong_key")
            content = json.loads(opened)
        if content["checksum"] != _checksum(content["erasures"]):
            raise ValueError
        return {bytes.fromhex(entry["token"]): _from_json(entry) for entry in content["erasures"]}


def _parsed(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MAX_BYTES >> 30} GiB")
    with _as_a_list(path):
        content = dict(json.loads(path.read_bytes()))
        if "gallery" not in content or not content.keys() & {"erasures", "sealed"}:
            raise ValueError
        return content


@contextmanager
def _as_a_list(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a list of erasures, or is damaged", "bad_list") from None


def _envelope(key: Key, owner: str) -> SealedEnvelope:
    return SealedEnvelope(key.secret, owner.encode())


def _check_owner(place: object, found: str, owner: str) -> None:
    if found != owner:
        raise InputError(f"{place} has the erasures of another gallery", "other_gallery")


def _to_json(token: bytes, entry: LogEntry) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "token": token.hex(),
        "kind": entry.kind,
        "time": timestamp(entry.time),
    }
    if entry.suppress:
        expires = None if entry.last_day == NEVER else date.fromordinal(entry.last_day).isoformat()
        fields |= {"suppress": list(entry.suppress), "edition": entry.edition, "expires": expires}
    for name in _OPTIONAL:
        if value := getattr(entry, name):
            fields[name] = list(value) if isinstance(value, tuple) else value
    return fields


def _from_json(fields: dict[str, Any]) -> LogEntry:
    def numbers(name: str) -> tuple[int, ...]:
        return tuple(map(int, fields.get(name, ())))

    def uids(name: str) -> tuple[str, ...]:
        return tuple(bytes.fromhex(uid).hex() for uid in fields.get(name, ()))

    expires = fields.get("expires")
    return LogEntry(
        KINDS[KINDS.index(fields["kind"])],
        int(datetime.fromisoformat(fields["time"]).timestamp()),
        tuple(map(str, fields.get("suppress", ()))),
        int(fields.get("edition", 0)),
        NEVER if expires is None else date.fromisoformat(expires).toordinal(),
        int(fields.get("sequence", 0)),
        numbers("expiry_events"),
        bool(fields.get("expiry_in_doubt")),
        uids("uids"),
        uids("former_uids"),
        numbers("editions"),
        numbers("replaced_editions"),
    )


def _checksum(entries: object) -> str:
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()[:16]

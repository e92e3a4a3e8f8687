"""The erasure log as a file, for restoring a backup when the gallery itself is lost.

The list lacks the salt that its tokens were made with, so on its own it cannot confirm a name.
"""

import hashlib
import json
from contextlib import closing
from datetime import date, datetime
from pathlib import Path
from typing import Any

from aspecd_fr.errors import GalleryError, InputError
from aspecd_fr.files import StrPath, private_file, refuse_to_overwrite
from aspecd_fr.gallery.erasure_log import KINDS, ErasureLog, LogEntry
from aspecd_fr.gallery.opening import read_header
from aspecd_fr.protection.keys import Key
from aspecd_fr.stores.places import open_store
from aspecd_fr.stores.records import NEVER, timestamp

_MAX_BYTES = 2 * 1024**3
_OPTIONAL = "sequence", "expiry_events", "expiry_in_doubt", "uids", "former_uids"


def as_json(log: ErasureLog) -> dict[str, Any]:
    logged = sorted(log.entries().items(), key=lambda item: (item[1].time, item[0]))
    entries = [_to_json(token, entry) for token, entry in logged]
    return {"gallery": log.owner, "erasures": entries, "checksum": _checksum(entries)}


def save(log: ErasureLog, path: StrPath) -> None:
    """It may take the place of an earlier list of this gallery, and of nothing else."""
    try:
        _read(Path(path), log.owner)
    except (InputError, OSError):
        refuse_to_overwrite(path)
    with private_file(path) as draft:
        draft.write_text(json.dumps(as_json(log)) + "\n", encoding="utf-8")


def load(place: StrPath, owner: str, key: Key | None) -> dict[bytes, LogEntry]:
    """From a list, or from a gallery, which may be too damaged to open for anything else."""
    with closing(open_store(place)) as store:
        try:
            if not store.format():
                raise InputError(f"there is no list of erasures at {store.name}", "bad_list")
        except GalleryError:
            if not Path(place).is_file():
                raise
            return _read(Path(place), owner)
        header = read_header(store)
        log = header.open(key if header.seal else None, migrate=False).history.log
        _check_owner(store.name, log.owner, owner)
        return log.entries()


def _read(path: Path, owner: str) -> dict[bytes, LogEntry]:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MAX_BYTES >> 30} GiB")
    try:
        content = json.loads(path.read_bytes())
        if content["checksum"] != _checksum(content["erasures"]):
            raise ValueError
        found = content["gallery"]
        logged = {bytes.fromhex(entry["token"]): _from_json(entry) for entry in content["erasures"]}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a list of erasures, or is damaged", "bad_list") from None
    _check_owner(path, found, owner)
    return logged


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
    expires, uids = fields.get("expires"), ("uids", "former_uids")
    return LogEntry(
        KINDS[KINDS.index(fields["kind"])],
        int(datetime.fromisoformat(fields["time"]).timestamp()),
        tuple(map(str, fields.get("suppress", ()))),
        int(fields.get("edition", 0)),
        NEVER if expires is None else date.fromisoformat(expires).toordinal(),
        int(fields.get("sequence", 0)),
        tuple(map(int, fields.get("expiry_events", ()))),
        bool(fields.get("expiry_in_doubt")),
        *(tuple(bytes.fromhex(uid).hex() for uid in fields.get(name, ())) for name in uids),
    )


def _checksum(entries: object) -> str:
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()[:16]

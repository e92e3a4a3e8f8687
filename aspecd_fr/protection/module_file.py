"""A `ModuleSet` as one safetensors file.

The file holds arrays and JSON only, so one from a stranger cannot run code. Arrays are stored under
their digests: one that several profiles share is stored once, and a changed byte shows.
"""

import json
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from aspecd_fr.errors import AspecdError, ModulesError
from aspecd_fr.files import StrPath, private_file
from aspecd_fr.names import PRIVACIES
from aspecd_fr.numeric.arrays import from_arrays, to_arrays, to_json
from aspecd_fr.packs import Recogniser
from aspecd_fr.protection.guards import Guards
from aspecd_fr.protection.module_format_1 import completed
from aspecd_fr.protection.module_set import FittedProfile, Level, Lock, ModuleSet, content_key
from aspecd_fr.templates import Array
from aspecd_fr.thresholds.rates import Curve, Rates

FORMAT = 3
SUFFIX = ".safetensors"
MAX_FILE_BYTES = 512 * 1024**2
_MAX_LENGTH = 16384
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries `models/` inside the package; a clone has it at the top.
SHIPPED = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"


def read(path: Path) -> ModuleSet:
    status = path.stat()
    if status.st_size > MAX_FILE_BYTES:
        raise ModulesError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return _read_once(path.resolve(), (status.st_ino, status.st_size, status.st_mtime_ns))


def save(modules: ModuleSet, path: StrPath) -> None:
    with private_file(path) as draft:
        draft.write_bytes(to_bytes(modules))


def holds(path: Path, modules: ModuleSet) -> bool:
    try:
        return to_bytes(read(path)) == to_bytes(modules)
    except (ModulesError, OSError):
        return False


def to_bytes(modules: ModuleSet) -> bytes:
    stored: dict[str, Array] = {}
    keys: dict[int, tuple[str, Array]] = {}  # holds each array, so that its id stays its own

    def store(array: Array) -> str:
        if id(array) not in keys:
            keys[id(array)] = content_key(array), array
        stored[key := keys[id(array)][0]] = array
        return key

    def described(level: Level) -> dict[str, Any]:
        profiles = [
            {
                "suppress": profile,
                "arrays": {name: store(array) for name, array in sorted(fitted.arrays.items())},
                "rates": asdict(fitted.rates),
            }
            for profile, fitted in level.profiles.items()
        ]
        guards = {name: store(array) for name, array in to_arrays(level.guards).items()}
        return {"axes": store(level.principal_axes), "guards": guards, "profiles": profiles}

    plain = "method", "version", "ordered", "length", "privacy", "default", "fitted_on", "leaks"
    levels = {privacy: described(level) for privacy, level in modules.levels.items()}
    lock = modules.lock
    manifest = {name: getattr(modules, name) for name in plain} | {
        "format": FORMAT,
        "recogniser": asdict(modules.recogniser),
        "lock": lock and {"fingerprint": lock.fingerprint, "axes": store(modules.axes)},
        "raw_rates": asdict(modules.raw_rates),
        **levels.pop(modules.privacy),
        "other_levels": levels,
    }
    stored["manifest"] = to_json(manifest)
    return safetensors.numpy.save({key: np.array(a, order="C") for key, a in stored.items()})


def from_bytes(content: bytes, origin: str) -> ModuleSet:
    try:
        stored = safetensors.numpy.load(content)
        manifest = json.loads(stored.pop("manifest").tobytes())
        if manifest["format"] > FORMAT:
            raise ModulesError(
                f"{origin} has a newer format than this release reads; upgrade", "newer_format"
            )
        if manifest["format"] > 1:
            return _parse(manifest, stored)
        added = {"version": 1, "privacy": "standard", "leaks": False, "lock": None, "guards": {}}
        old = _parse(manifest | added, stored)
        return completed(old, SHIPPED / old.recogniser.name / f"transport{SUFFIX}", read)
    except AspecdError:
        raise
    except Exception as error:  # any shape of JSON may come from a stranger
        raise ModulesError(f"{origin} is not a well-formed module file: {error!r}") from None


@lru_cache(maxsize=4)
def _read_once(path: Path, _version: tuple[int, ...]) -> ModuleSet:
    return from_bytes(path.read_bytes(), str(path))


def _parse(manifest: dict[str, Any], stored: dict[str, Array]) -> ModuleSet:
    if any(content_key(array) != key for key, array in stored.items()):
        raise ValueError("an array does not match its digest")
    length, default, lock = manifest["length"], manifest["default"], manifest["lock"]
    others = manifest.get("other_levels", {})
    if not {manifest["privacy"], *others} <= set(PRIVACIES) or manifest["privacy"] in others:
        raise ValueError("it has an unknown level of privacy")
    return ModuleSet(
        method=str(manifest["method"]),
        version=int(manifest["version"]),
        ordered=bool(manifest["ordered"]),
        recogniser=_recogniser(**manifest["recogniser"]),
        length=int(length),
        raw_rates=_rates(manifest["raw_rates"]),
        **vars(_level(manifest, stored, length)),
        privacy=manifest["privacy"],
        other_levels={privacy: _level(own, stored, length) for privacy, own in others.items()},
        default=None if default is None else tuple(map(str, default)),
        fitted_on=tuple(map(int, manifest["fitted_on"])),
        leaks=bool(manifest["leaks"]),
        lock=None
        if lock is None
        else Lock(str(lock["fingerprint"]), _finite(stored[lock["axes"]])),
    )


def _level(described: dict[str, Any], stored: dict[str, Array], length: int) -> Level:
    axes = _finite(stored[described["axes"]])
    if not 0 < length <= _MAX_LENGTH or axes.ndim != 2 or len(axes) != length:
        raise ValueError("the length of a template is wrong")
    arrays = {name: _finite(stored[key]) for name, key in described["guards"].items()}
    guards = from_arrays(Guards, arrays)
    _try_out(guards, length)
    profiles = {
        tuple(map(str, entry["suppress"])): FittedProfile(
            {name: stored[key] for name, key in entry["arrays"].items()}, _rates(entry["rates"])
        )
        for entry in described["profiles"]
    }
    if not profiles:
        raise ValueError("it has no profile")
    return Level(profiles, axes, guards)


def _finite(array: Array) -> Array:
    if not np.isfinite(array).all():
        raise ValueError("an array is not finite")
    return array


def _recogniser(name: str, digest: str, pack: object) -> Recogniser:
    """Only a known one has a pack, so a stranger's file cannot steer a path or a download."""
    known = Recogniser.named(name)
    return known if known.digest == digest else Recogniser(name, str(digest))


def _try_out(guards: Guards, length: int) -> None:
    """Arrays that do not fit together fail here, and not in the middle of a job."""
    row = np.ones((1, length), np.float32)
    for step in (guards.raw_gauge, guards.protected_gauge, guards.shape and guards.shape.foreign):
        if step:
            step(row)
    if guards.signature is not None:
        (row @ guards.signature).max(axis=1)


def _rates(fields: dict[str, Any]) -> Rates:
    genuine = tuple(map(float, fields["genuine"]))
    easiest = tuple(map(float, fields.get("easiest", ())))
    if not {len(genuine), len(easiest)} <= {0, 101}:
        raise ValueError("the genuine scores are not percentiles")
    impostors, alike = (Curve(tuple(fields[name]["scores"])) for name in ("impostors", "alike"))
    return Rates(impostors, alike, genuine, easiest, int(fields["people"]))

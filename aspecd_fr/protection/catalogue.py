"""Finding the modules for a recogniser: in a named place, installed by `train`, or shipped."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from aspecd_fr.errors import InputError, ModulesError
from aspecd_fr.files import StrPath, expand_user, home
from aspecd_fr.methods.registry import DEFAULT_METHOD, find_method
from aspecd_fr.names import PRIVACIES
from aspecd_fr.packs import Recogniser, pack_name, possible_recognisers
from aspecd_fr.protection import module_file
from aspecd_fr.protection.keys import Key, find_key
from aspecd_fr.protection.module_file import SHIPPED, SUFFIX
from aspecd_fr.protection.module_set import LEAKS, ModuleSet
from aspecd_fr.protection.training_advice import training_advice

DEFAULT_PRIVACY = "standard"
_RELEASE_0_1 = (
    "the modules of release 0.1 are no longer shipped. Galleries and saved protectors carry their "
    "own. For an app's store, copy models/w600k_mbf/0.1 out of a clone of release 0.2.0 and name "
    "that folder instead; the changelog gives the commands"
)


def installed_folder(recogniser: Recogniser) -> Path:
    return home() / "modules" / recogniser.digest


def is_shipped(recogniser: Recogniser, method: str) -> bool:
    return bool(recogniser.pack) and (SHIPPED / recogniser.name / f"{method}{SUFFIX}").is_file()


def checked_privacy(privacy: str | None) -> str | None:
    if privacy not in (None, *PRIVACIES):
        raise InputError(f"privacy is light, standard or strong, not {privacy!r}")
    return privacy


def modules_for_pack(
    pack: StrPath | None,
    method: str | None,
    modules: StrPath | ModuleSet | None,
    privacy: str | None = None,
) -> ModuleSet:
    """Modules that are named say which recogniser they are for; a pack, if named, must agree."""
    if isinstance(modules, ModuleSet):
        return modules.at_privacy(privacy or modules.privacy)
    if modules is not None and pack is None:
        return named_modules(modules, method, privacy)
    return modules_for(possible_recognisers(pack), method, modules, pack_name(pack), privacy)


def modules_for(
    recognisers: Sequence[Recogniser],
    method: str | None,
    modules: StrPath | None,
    pack: str,
    privacy: str | None = None,
) -> ModuleSet:
    """The named modules, or else the installed or shipped ones of one of the recognisers."""
    if modules is not None:
        found = named_modules(modules, method, privacy)
        found.recogniser.require_among(recognisers, f"the modules in {modules} are")
        return found
    method, level = method or DEFAULT_METHOD, checked_privacy(privacy) or DEFAULT_PRIVACY
    for recogniser in recognisers:
        for folder in (installed_folder(recogniser), SHIPPED / recogniser.name):
            path = _file_with_level(folder, method, level)
            if path and module_file.read(path).recogniser.digest == recogniser.digest:
                return _as_default(module_file.read(path), path).at_privacy(level)
    find_method(method)
    of_level = "" if level == DEFAULT_PRIVACY else f" of {level} privacy"
    raise ModulesError(
        f"there are no {method} modules{of_level} for the recogniser {recognisers[0].name} yet. "
        + training_advice(recognisers[0], pack, method),
        code="no_modules",
    )


def named_modules(place: StrPath, method: str | None, privacy: str | None = None) -> ModuleSet:
    """From a file, or a folder that `train` wrote. With no `privacy`, at the level they have."""
    path, privacy = expand_user(place), checked_privacy(privacy)
    if place == "0.1" and not path.exists():
        raise ModulesError(_RELEASE_0_1, "no_modules")
    if path.is_dir():
        path = _file_in(path, method, privacy)
    if not path.is_file():
        raise ModulesError(
            f"there are no modules at {path}; `aspecd-fr train --out DIR` makes them", "no_modules"
        )
    found = module_file.read(path)
    if method not in (None, found.method):
        raise ModulesError(f"{path} holds modules of the method {found.method}, not {method}")
    return found.at_privacy(privacy or found.privacy)


def with_key(modules: ModuleSet, key: StrPath | None) -> ModuleSet:
    """For new work: modules that were saved with a key need it, and any others take it on."""
    found = find_key(key)
    if found is None or found == modules.key:
        return modules
    return _keyed(modules, found)


def _file_in(folder: Path, method: str | None, privacy: str | None) -> Path:
    files = sorted(folder.glob(f"*{SUFFIX}"))
    if len(files) == 1 and method is None:
        return files[0]
    methods = {file.name.split(".")[0] for file in files}
    method = method or (methods.pop() if len(methods) == 1 else DEFAULT_METHOD)
    found = _file_with_level(folder, method, privacy or DEFAULT_PRIVACY)
    return found or folder / f"{method}{SUFFIX}"


def _file_with_level(folder: Path, method: str, privacy: str) -> Path | None:
    """Modules that were trained with release 0.2.0 have their strong level in a second file."""
    for path in (folder / f"{method}{SUFFIX}", folder / f"{method}.{privacy}{SUFFIX}"):
        if path.is_file() and privacy in module_file.read(path).privacies:
            return path
    return None


@lru_cache(maxsize=4)
def _keyed(modules: ModuleSet, key: Key) -> ModuleSet:
    return modules.unlocked(key, "the protector") if modules.lock else modules.locked(key)


@lru_cache(maxsize=4)
def _as_default(modules: ModuleSet, path: Path) -> ModuleSet:
    """Modules that nobody named must be safe, and must not change what is suppressed."""
    if modules.leaks:
        raise ModulesError(f"the modules installed at {path} {LEAKS}", code="leaking_modules")
    return modules if modules.default is None else replace(modules, default=None)

"""Checking a whole store of an app's, a part at a time, and telling what has protected it."""

import os
import re
from dataclasses import dataclass
from typing import Any

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError
from aspecd_fr.names import Profile
from aspecd_fr.progress import track
from aspecd_fr.protection.checking import identified, marked_profile
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.signatures import has_signature
from aspecd_fr.readers.app_stores import Store, open_store, store_in_memory
from aspecd_fr.readers.template_files import read_mark
from aspecd_fr.templates import Protected, unit

ROWS = 4096  # at a time
_ROW = re.compile(r"(the template in )?row (\d+) \(counted from 0\)")


@dataclass(frozen=True)
class Origin:
    """What made a store's templates."""

    level: ModuleSet
    digest: str = ""  # of that level, with its key or without; empty for raw templates
    suppress: Profile = ()


def origin_of(store: Store, modules: ModuleSet) -> Origin:
    """Refuses a store unless all of it is raw, or all of it was protected alike by `modules`."""
    mark, stale = None, None
    try:
        mark = read_mark(store.path) if store.path else None
    except InputError as error:  # the app may have added people since, so the values decide
        stale = error
    origins = set()
    for part in track(list(chunks(len(store.rows()), ROWS)), "checking", unit="parts"):
        rows = store.rows()[part].copy()
        try:
            rows, level = identified(
                Protected.mark(rows, *mark) if mark else rows, modules, part.start
            )
        except InputError as error:
            raise _located(error, store) from None
        origins.add(Origin(level, getattr(rows, "modules", ""), marked_profile(rows, level)))
    if len(origins) > 1:
        raise InputError(
            f"{store.name} mixes raw and protected templates, or ones that were protected in "
            "different ways",
            code="mixed_templates",
        )
    origin = origins.pop() if origins else Origin(modules)
    if stale and not origin.suppress:
        raise stale
    return origin


def require_made_by(templates: Any, modules: ModuleSet, profile: Profile) -> None:
    if isinstance(templates, str | os.PathLike):
        store = open_store(templates, modules.length).store
    else:
        store = store_in_memory(templates, modules.length, "the store")[0]
    if not len(store.rows()):
        return
    try:
        origin = origin_of(store, modules)
    except InputError:
        if _is_only_signed(store, modules):
            return
        raise
    if origin.suppress == profile and (not profile or origin.digest == modules.digest):
        return
    if not origin.suppress:
        raise InputError(
            f"{store.name} holds raw templates, which cannot be compared with protected ones; "
            "convert it with: aspecd-fr protect OLD NEW",
            code="not_protected",
        )
    key = " and no key" if origin.digest != origin.level.digest else ""
    raise InputError(
        f"{store.name} was made by another protector, with {origin.level.privacy} privacy, "
        f"{','.join(origin.suppress)} suppressed{key}; load the one that was saved beside it",
        code="other_modules",
    )


def _is_only_signed(store: Store, modules: ModuleSet) -> bool:
    """Some methods' values tell which modules made them, but not with which profile."""
    signature = modules.guards.signature
    if modules.recognising or signature is None or store.rows().shape[1:] != (modules.length,):
        return False
    parts = (unit(store.rows()[part]) for part in chunks(len(store.rows()), ROWS))
    keyless = (modules.rotated(rows, back=True) for rows in parts)
    return all(rows.any(axis=1).all() and has_signature(rows, signature).all() for rows in keyless)


def _located(error: InputError, store: Store) -> InputError:
    """A row's number means nothing to someone whose store is a dictionary."""
    contents, message = store.contents, str(error)
    if contents:
        message = _ROW.sub(lambda row: f"the template at {contents.place(int(row[2]))}", message)
    return InputError(f"{store.name}: {message}", error.code)

"""Protecting the embeddings that an app has stored: in a file, a FAISS index or an array."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError
from aspecd_fr.files import StrPath, private_file, refuse_to_overwrite
from aspecd_fr.names import Profile
from aspecd_fr.progress import track
from aspecd_fr.protection import balancing, old_thresholds
from aspecd_fr.protection.checking import checked_rows, keyless, marked_profile
from aspecd_fr.protection.keys import find_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import Protector
from aspecd_fr.protection.store_parts import ROWS, Parts, Read, in_batches, one_by_one
from aspecd_fr.protection.store_people import evenly_sampled
from aspecd_fr.readers.template_files import (
    load_templates,
    map_rows,
    read_mark,
    write_mark,
    write_scattered,
)
from aspecd_fr.templates import Array, Protected, as_templates


class Conversion(int):
    """How many templates were protected, and what the app has to know."""

    batch: int = 0  # how many people were balanced together; 0 for none
    threshold: float | None = None  # the cosine for the old threshold or distance
    distance: float | None = None
    same_scores: bool = False  # only the key has changed


@dataclass(frozen=True)
class _Store:
    name: str
    rows: Callable[[], Array]  # a file is mapped anew each time, or its pages would pile up
    by_distance: bool = False


def protect_store(
    protector: Protector,
    source: StrPath,
    target: StrPath,
    *,
    balance: bool = True,
    old_threshold: float | None = None,
    old_distance: float | None = None,
    old_key: StrPath | None = None,
) -> Conversion:
    """Write a protected copy, of the same kind. `old_key` is that of a store which has one."""
    source, target = Path(source), Path(target)
    with source.open("rb") as file:
        is_numpy = file.read(6) == np.lib.format.MAGIC_PREFIX or source.suffix.lower() == ".npy"
    if target.exists() and target.samefile(source):
        raise InputError(f"{source} is never overwritten; name another file for the output")
    if not (target.exists() and read_mark(target)):  # an earlier output can be made again
        refuse_to_overwrite(target)
    if is_numpy:
        store = _Store(str(source), lambda: load_templates(source))
    else:
        from aspecd_fr.protection.indexes import AppIndex

        index, mark = AppIndex(source), read_mark(source)
        rows = Protected.mark(index.rows, *mark) if mark else index.rows
        store = _Store(str(source), lambda: rows, index.by_distance)
    result, parts = _convert(protector, store, balance, old_threshold, old_distance, old_key)
    with private_file(target) as draft:
        if is_numpy:
            write_scattered(draft, map_rows(source).shape, parts)
        else:
            index.write(_gathered(parts, index.rows), draft)
        write_mark(target, draft, protector.modules.digest, protector.suppress)
    return result


def protect_batch(
    protector: Protector,
    templates: Any,
    *,
    old_threshold: float | None = None,
    old_distance: float | None = None,
    old_key: StrPath | None = None,
) -> tuple[Protected, Conversion]:
    """`protect_store` for all of an app's embeddings in memory, a row each."""
    rows, modules = as_templates(templates), protector.modules
    if not protector.suppress:
        raise InputError("this protector suppresses nothing")
    rows = np.atleast_2d(rows) if rows.size else np.empty((0, modules.length))
    store = _Store("the batch", lambda: rows)
    result, parts = _convert(protector, store, True, old_threshold, old_distance, old_key)
    protected = _gathered(parts, np.empty(rows.shape, np.float32))
    return Protected.mark(protected, modules.digest, protector.suppress), result


def _convert(
    protector: Protector,
    store: _Store,
    balance: bool,
    old_threshold: float | None,
    old_distance: float | None,
    old_key: StrPath | None,
) -> tuple[Conversion, Parts]:
    modules, count = protector.modules, len(store.rows())
    modules.require_safe()
    if old_threshold is not None and old_distance is not None:
        raise InputError("give the old threshold or the old distance, not both")
    read, done = _checked(
        protector, modules.locked(find_key(old_key)) if old_key else modules, store
    )
    result = Conversion(count)
    result.same_scores = bool(done) and set(protector.suppress) <= set(done)
    needed = store.by_distance or old_threshold is not None or old_distance is not None
    sample = read(evenly_sampled(np.arange(count), old_thresholds.SAMPLE * needed))
    lengths = np.linalg.norm(np.asarray(sample, np.float32), axis=1)
    if old_distance is not None:
        converted = old_thresholds.new_distance(protector, sample, old_distance)
        result.distance, result.threshold = converted
    elif store.by_distance and np.abs(lengths - 1).max(initial=0) > 0.05:
        raise InputError(
            f"{store.name} measures distances between templates of length {lengths.mean():.3g}. "
            "Protected ones have length 1, so the app's old distance would accept every stranger; "
            "give that distance, to get the new one",
            code="needs_old_distance",
        )
    elif old_threshold is not None:
        result.threshold = old_thresholds.new_threshold(protector, sample, old_threshold)
    if balance and not done and protector.suppress and count >= balancing.FEWEST_PEOPLE:
        result.batch, parts = in_batches(protector, read, count)
    return result, parts if result.batch else one_by_one(protector, read, count)


def _checked(protector: Protector, earlier: ModuleSet, store: _Store) -> tuple[Read, Profile]:
    """Check the whole store before any work is done. Also says what it already suppresses."""
    modules, marks = protector.modules, set()
    for part in track(list(chunks(len(store.rows()), ROWS)), "checking", unit="parts"):
        rows = checked_rows(store.rows()[part].copy(), earlier, part.start)
        marks.add((getattr(rows, "modules", ""), marked_profile(rows, earlier)))
    if len(marks) > 1:
        raise InputError(f"{store.name} mixes profiles, or raw and protected templates")
    digest, done = marks.pop() if marks else ("", ())
    if digest == modules.digest and set(protector.suppress) <= set(done):
        raise InputError(f"{store.name} is already protected, with {','.join(done)} suppressed")

    def read(numbers: Array) -> Array:
        near = np.split(numbers, np.flatnonzero(np.diff(numbers // ROWS)) + 1)
        rows = np.concatenate([np.asarray(store.rows())[part] for part in near])
        if not done:
            return rows
        plain = keyless(Protected.mark(rows, digest, done), earlier)
        return Protected.mark(plain, modules.keyless_digest, done)

    return read, done


def _gathered(parts: Parts, into: Array) -> Array:
    for numbers, rows in parts:
        into[numbers] = rows
    return into

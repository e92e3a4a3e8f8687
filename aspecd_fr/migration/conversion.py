"""Protecting the templates that an app has stored, in a file or in memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.files import StrPath, expand_user, private_file, refuse_to_overwrite
from aspecd_fr.migration.advice import Advice, Sample, advise, sampled_rows
from aspecd_fr.migration.metrics import OldThreshold, app_metric
from aspecd_fr.migration.store_parts import Read, in_batches, one_by_one
from aspecd_fr.protection import balancing, module_file
from aspecd_fr.protection.checking import strengthened
from aspecd_fr.protection.keys import find_key
from aspecd_fr.protection.protector import (
    Protector,
    is_saved_at,
    protect_rows,
    require_no_loosening,
)
from aspecd_fr.protection.store_checking import ROWS, Origin, origin_of
from aspecd_fr.readers.app_stores import (
    Parts,
    Store,
    gathered,
    open_store,
    require_same_form,
    store_in_memory,
)
from aspecd_fr.readers.app_stores.leftovers import Leftover
from aspecd_fr.readers.template_files import was_made_from, write_mark
from aspecd_fr.templates import Array, Protected


class Conversion(int):
    """What `protect_store` or `protect_batch` did. As a number, it is the count of templates.

    Attributes:
        advised_threshold: What the app should now use, in its own metric. It keeps the app's miss
            rate, unless false matches would then exceed both their old rate and 1 in 1,000
            searches for a stranger. With no old threshold, it is the one for that rate.
        advice: The old, advised and alternative thresholds, each with its `false_match_rate` and
            `miss_rate`. None if only the key has changed.
        threshold: The cosine with the false match rate of the old threshold or distance.
        distance: The same as a distance, if the old one was a distance.
        protector: The path of the saved protector; None for `protect_batch`.
        removed: The fields that were taken out of InsightFace's faces, such as "gender".
        leftovers: What else in the store looks like a face or an attribute, and was left in it.
            Each has a `kind`, the `place` of the first one, and a `count`.
        batch: How many people were balanced together; 0 if nobody was.
        same_scores: True if only the key has changed, so that the old threshold still holds.

    Example:
        >>> raw = np.load("raw.npy")
        >>> _, result = aspecd_fr.protect_batch(aspecd_fr.Protector(), raw, old_threshold=0.5)
        >>> result == len(raw), result.advised_threshold < result.threshold
        (True, True)
    """

    advised_threshold: float | None = None
    advice: Advice | None = None
    threshold: float | None = None
    distance: float | None = None
    protector: Path | None = None
    removed: tuple[str, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    batch: int = 0
    same_scores: bool = False


def protect_store(
    protector: Protector,
    source: StrPath,
    target: StrPath,
    *,
    balance: bool | None = None,
    old_threshold: float | None = None,
    old_distance: float | None = None,
    metric: str | None = None,
    normalised: bool = False,
    old_key: StrPath | None = None,
) -> Conversion:
    """Write a protected copy of an app's store, in the same form and shape. No photos are needed.

    The protector is saved beside it, as `TARGET.protector`. The source is never changed, so delete
    it once the app uses the copy.

    Args:
        protector: Says what to suppress, at which level and under which key.
        source: A pickle, a `.npy`, `.npz`, JSON or JSON lines file, or a FAISS index. No code in
            a pickle is run. A store that is already protected can be moved to more attributes, a
            stronger level or another key.
        target: The file to write. Only an unchanged copy of this same source is overwritten.
        balance: True edits the store's people together, which hides more, except from whoever has
            some of their photos: it shows that person everyone else's attributes. By default each
            template is protected on its own, exactly as the drop-in does it.
        old_threshold: The app's cosine threshold so far.
        old_distance: The app's threshold so far, if it compares distances.
        metric: Which distance that is: "l2", "l2-squared" or "cosine-distance". It is needed
            unless the store shows it, as a FAISS index does.
        normalised: Whether the app normalises the stored templates before it compares them.
        old_key: The key file of a source that has one, if it is not the protector's.

    Returns:
        The number of templates, as a `Conversion` that also has the `advised_threshold`.

    Raises:
        InputError: The source cannot be read, holds something other than this recogniser's
            templates, or is already protected; the target exists; or the metric is needed.
            Nothing is written.

    Example:
        >>> protector = aspecd_fr.Protector()
        >>> result = aspecd_fr.protect_store(protector, "raw.npy", "new.npy", old_threshold=0.4)
        >>> aspecd_fr.Protector.load(result.protector).check("new.npy")
    """
    source, target, saved = expand_user(source), expand_user(target), saved_protector(target)
    old = OldThreshold(old_threshold, old_distance, metric, normalised)
    require_same_form(source, target)
    if target.exists() and target.samefile(source):
        raise InputError(f"{source} is never overwritten; name another file for the output")
    is_saved = is_saved_at(protector, saved)
    if not was_made_from(target, source):  # or else nothing is lost by making it again
        refuse_to_overwrite(target, *([] if is_saved else [saved]))
    modules = protector.modules
    file = open_store(source, modules.length)
    with private_file(target) as draft:
        result = _convert(
            protector, file.store, lambda parts: file.write(parts, draft), balance, old, old_key
        )
        if not is_saved:
            module_file.save(replace(modules, default=protector.suppress), saved)
        write_mark(target, draft, source, modules.digest, protector.suppress)
    result.protector = saved
    return result


def protect_batch(
    protector: Protector,
    templates: Any,
    *,
    balance: bool | None = None,
    old_threshold: float | None = None,
    old_distance: float | None = None,
    metric: str | None = None,
    normalised: bool = False,
    old_key: StrPath | None = None,
) -> tuple[Any, Conversion]:
    """Protect an app's store in memory, as `protect_store` does for a file.

    Nothing is written, so call `protector.save` yourself.

    Args:
        protector: Says what to suppress, at which level and under which key.
        templates: An array with a template a row, a FAISS index, or any nesting of dictionaries,
            lists and InsightFace faces that holds vectors. It is not changed.
        balance: As for `protect_store`.
        old_threshold: The app's cosine threshold so far.
        old_distance: The app's threshold so far, if it compares distances.
        metric: Which distance that is: "l2", "l2-squared" or "cosine-distance".
        normalised: Whether the app normalises the stored templates before it compares them.
        old_key: The key file of templates that have one, if it is not the protector's.

    Returns:
        A protected copy of the same shape, and the `Conversion`. A plain list of vectors comes
        back as a matrix.

    Raises:
        InputError: There is something other than this recogniser's templates, or they are already
            protected; or the metric is needed.

    Example:
        >>> raw = np.load("raw.npy")
        >>> known = {"e017": [raw[0], raw[1]]}
        >>> known, result = aspecd_fr.protect_batch(aspecd_fr.Protector(), known, old_threshold=0.4)
        >>> known["e017"][0].suppress
        ('ethnicity', 'gender')
    """
    modules, old = protector.modules, OldThreshold(old_threshold, old_distance, metric, normalised)
    if not protector.suppress:
        raise InputError("this protector suppresses nothing")
    store, with_rows = store_in_memory(templates, modules.length, "the batch")
    made: list[Array] = []
    result = _convert(
        protector,
        store,
        lambda parts: made.append(gathered(parts, store.rows())),
        balance,
        old,
        old_key,
    )
    rows = Protected.mark(made[0], modules.digest, protector.suppress, bool(modules.recognising))
    return with_rows(rows), result


def saved_protector(store: StrPath) -> Path:
    return Path(f"{expand_user(store)}.protector")


def _convert(
    protector: Protector,
    store: Store,
    write: Callable[[Parts], None],
    balance: bool | None,
    old: OldThreshold,
    old_key: StrPath | None,
) -> Conversion:
    """Check all of the store, protect it into `write`, and advise on what was written."""
    modules, profile, count = protector.modules, protector.suppress, len(store.rows())
    modules.require_safe()
    origin = origin_of(store, modules.locked(find_key(old_key)) if old_key else modules)
    require_no_loosening(origin.suppress, profile)
    result = Conversion(count)
    result.same_scores = (
        bool(profile)
        and set(origin.suppress) == set(profile)
        and origin.level.privacy == modules.privacy
    )
    if result.same_scores and origin.digest == modules.digest:
        raise InputError(f"{store.name} is already protected, with {','.join(profile)} suppressed")
    names = store.contents.names.people if store.contents and store.contents.names else None
    numbers = sampled_rows(count, names)
    stored = _stored(store, numbers)
    metric = app_metric(old, stored, store.by_distance)

    read = _reader(protector, store, origin)
    parts = one_by_one(protector, read, count)
    if balance and not origin.suppress and profile and count >= balancing.FEWEST_PEOPLE:
        result.batch, balanced = in_batches(protector, read, count)
        parts = balanced if result.batch else parts
    new = np.empty(stored.shape, np.float32)
    write(_copying(parts, numbers, new))

    if store.contents:
        result.removed, result.leftovers = store.contents.removed, store.contents.leftovers
    if result.same_scores:
        result.threshold, result.distance = old.cosine, old.distance
        result.advised_threshold = old.value
        return result
    probes = np.asarray(protect_rows(modules, stored, profile)) if result.batch else new
    share = len(numbers) / count if count else 1
    sample = Sample(stored, new, probes, names and [names[row] for row in numbers], share)
    result.advice, result.threshold = advise(protector, origin, sample, metric, old)
    result.advised_threshold = result.advice.advised.threshold
    if old.distance is not None and result.threshold is not None:
        result.distance = metric.for_protected(result.threshold)
    return result


def _stored(store: Store, numbers: Array) -> Array:
    near = np.split(numbers, np.flatnonzero(np.diff(numbers // ROWS)) + 1)
    return np.concatenate([np.asarray(store.rows())[part] for part in near])


def _reader(protector: Protector, store: Store, origin: Origin) -> Read:
    """Gives rows as `protect_rows` takes them: raw, or at the protector's level."""

    def read(numbers: Array) -> Array:
        rows = _stored(store, numbers)
        if not origin.suppress:
            return rows
        marked = Protected.mark(rows, origin.digest, origin.suppress)
        return strengthened(marked, origin.level, protector.modules)

    return read


def _copying(parts: Parts, wanted: Array, into: Array) -> Iterator[tuple[Array, Array]]:
    """Pass the parts on, and keep a copy of the wanted rows."""
    for numbers, rows in parts:
        _, here, there = np.intersect1d(numbers, wanted, assume_unique=True, return_indices=True)
        into[there] = np.asarray(rows)[here]
        yield numbers, rows

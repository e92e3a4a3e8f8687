"""From a source's photos to labelled templates: embed, label, tell people apart, and spoil."""

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aspecd_fr.batching import batches
from aspecd_fr.errors import InputError
from aspecd_fr.faces.engine import Engine, load_engine
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.numeric.people import guess_people
from aspecd_fr.packs import DEFAULT_PACK, Recogniser, pack_name, possible_recognisers
from aspecd_fr.progress import say, track
from aspecd_fr.protection.catalogue import modules_for_pack
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.training.labels import guessed_labels
from aspecd_fr.training.sources.checkpoints import embedded
from aspecd_fr.training.sources.source import YOUNG, Sample, Source
from aspecd_fr.training.spoiling import FACES_A_KIND, KINDS, dealt, with_spoilt

PHOTOS_A_CHECKPOINT = 1000


@dataclass(frozen=True)
class Labeller:
    """The recogniser whose modules are shipped. Those modules also classify its templates."""

    engine: Engine
    modules: ModuleSet


def load_labeller(pack: str, device: str) -> Labeller:
    """From the pack that is being trained for, or the default one, if either will do."""
    wanted = Recogniser.named("w600k_mbf")
    holders = (own for own in (pack, pack_name(None)) if wanted in possible_recognisers(own))
    holder = next(holders, DEFAULT_PACK)
    return Labeller(load_engine(holder, device), modules_for_pack(holder, None, None))


def embed_source(
    source: Source, engine: Engine, labeller: Labeller | None, spoil: bool
) -> LabelledTemplates:
    """The source's usable faces. `labeller` fills in their blank labels.

    With `spoil`, damaged copies of some adults follow, from which the thresholds learn.
    """
    kinds = KINDS[: source.count // FACES_A_KIND if spoil else 0]
    work = source.count * (2 if labeller else 1) + len(kinds) * FACES_A_KIND
    what = f"embedding {source.name}" + " and degraded copies" * bool(kinds)
    advance = _progress(what + ", for two recognisers" * bool(labeller), work)
    parts: list[_Batch] = []
    for number, samples in enumerate(batches(source.samples, PHOTOS_A_CHECKPOINT)):
        first, last = (
            len(kinds) * n * PHOTOS_A_CHECKPOINT // source.count for n in (number, number + 1)
        )
        parts.append(_embed_batch(samples, kinds[first:last], engine, labeller, advance))
    advance(work)  # ends the progress bar, even if some copies could not be made
    parts = [part for part in parts if len(part.templates)]
    if not parts:
        raise InputError(f"no face was found in any of the photos of {source.name}")
    faces = _faces(parts, labeller)
    if skipped := source.count - len(faces):
        say(f"{skipped:,} of the {source.count:,} photos of {source.name} show no usable face")
    starts = itertools.accumulate((len(part.templates) for part in parts), initial=0)
    pairs = [
        (start + face, kind)
        for start, part in zip(starts, parts, strict=False)
        for face, kind in part.pairs
    ]
    return with_spoilt(faces, pairs, np.array([row for part in parts for row in part.spoilt]))


def joined(parts: Sequence[LabelledTemplates]) -> LabelledTemplates:
    """One table of several sources' faces. A label that a source lacks is blank."""
    names = dict.fromkeys(name for part in parts for name in part.labels)
    return LabelledTemplates(
        np.concatenate([part.templates for part in parts]),
        np.concatenate([part.people for part in parts]),
        {n: np.concatenate([p.labels.get(n, np.full(len(p), "")) for p in parts]) for n in names},
        np.concatenate([part.sources for part in parts]),
        np.concatenate([part.damage for part in parts]),
    )


@dataclass(frozen=True)
class _Batch:
    """The usable faces of one checkpoint."""

    samples: list[Sample]  # without their photos
    templates: Matrix
    labellers: Matrix  # the labeller's templates of the same faces
    pairs: list[tuple[int, int]]  # the face and the kind of damage of each spoilt copy
    spoilt: Matrix


def _embed_batch(
    samples: list[Sample],
    kinds: range,
    engine: Engine,
    labeller: Labeller | None,
    advance: Callable[[int], object],
) -> _Batch:
    photos = [sample.photo for sample in samples]
    own = embedded(photos, engine, advance)
    other = embedded(photos, labeller.engine, advance) if labeller else own
    usable = own.any(axis=1) & other.any(axis=1)
    samples = [samples[row] for row in np.flatnonzero(usable)]
    adults = [row for row, sample in enumerate(samples) if not sample.population.endswith(YOUNG)]
    pairs = [(adults[face], kind) for face, kind in dealt(len(adults), kinds)]
    chosen, damage = [samples[row].photo for row, _ in pairs], [kind for _, kind in pairs]
    spoilt = embedded(chosen, engine, advance, damage) if pairs else own[:0]
    samples = [replace(sample, photo=b"") for sample in samples]
    return _Batch(samples, own[usable], other[usable], pairs, spoilt)


def _faces(parts: list[_Batch], labeller: Labeller | None) -> LabelledTemplates:
    samples = [sample for part in parts for sample in part.samples]
    templates = unit(np.concatenate([part.templates for part in parts]))
    populations = np.array([sample.population for sample in samples])
    people = _people(templates, populations)
    labels = {n: np.array([sample.labels[n] for sample in samples]) for n in samples[0].labels}
    if labeller:
        theirs = unit(np.concatenate([part.labellers for part in parts]))
        guesses = guessed_labels(theirs, people, labeller.modules)
        for name in labels.keys() & guesses.keys():
            labels[name] = np.where(labels[name] == "", guesses[name], labels[name])
    return LabelledTemplates(templates, people, labels, populations)


def _people(templates: Matrix, populations: Array) -> Array:
    """Faces are clustered within each population, since by adults' standards babies look alike."""
    numbers = np.empty(len(templates), int)
    for population in np.unique(populations):
        numbers[populations == population] = guess_people(templates[populations == population])
    return np.array([f"{own} {number}" for own, number in zip(populations, numbers, strict=True)])


def _progress(what: str, total: int) -> Callable[[int], object]:
    """A function that moves a progress bar on by a number of photos."""
    steps = track(range(total), what, unit="photos")
    return lambda photos: deque(itertools.islice(steps, photos), maxlen=0)

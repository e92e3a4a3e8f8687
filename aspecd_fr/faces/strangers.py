"""A quick check of whether folders hold the photos of different people, before anyone is named."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from aspecd_fr.faces.engine import Engine, Job
from aspecd_fr.templates import unit

_MAX_PAIRS, _MIN_PAIRS = 8, 2
_STRANGERS = 0.25  # a cosine of raw templates; one person's photos very seldom score less


def show_strangers(folders: Sequence[Sequence[Path]], engine: Engine) -> bool:
    """Whether photos in the same folder are plainly of different people, judged by a sample."""
    # The first pair of each folder, then the second, so that one odd folder cannot decide.
    turns = itertools.zip_longest(*(itertools.pairwise(own[: _MAX_PAIRS + 1]) for own in folders))
    pairs = list(filter(None, itertools.chain.from_iterable(turns)))[:_MAX_PAIRS]
    found = engine.analyse(Job(photo) for pair in pairs for photo in pair)
    different = [
        float(unit(first.faces[0].template) @ unit(second.faces[0].template)) < _STRANGERS
        for first, second in zip(found, found, strict=True)
        if first.faces and second.faces
    ]
    return len(different) >= _MIN_PAIRS and 3 * sum(different) > 2 * len(different)

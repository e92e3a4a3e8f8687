"""Finding the people in an app's store, which has no names and may be larger than memory."""

from collections.abc import Callable

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.numeric.people import link, mean_by, repeat_bound
from aspecd_fr.templates import Array, Matrix, unit

_WINDOW, _SAMPLE = 8192, 500
_SCATTERED = 0.004  # the share of the later rows from which they are all looked through


def store_people(read: Callable[[Array], Matrix], count: int) -> Array:
    """A number a row, from 0. `read` gives the rows with these numbers, in few dimensions.

    People are found a window at a time. Later rows are searched for them only if a sample shows
    that they come again, so a store that is in order, or has a row a person, takes linear time.
    """
    sample = read(evenly_sampled(np.arange(count), 2 * _SAMPLE))
    centre = sample.mean(axis=0)
    bound = repeat_bound(unit(sample - centre))

    def owners(rows: Array, centres: Matrix) -> Array:
        scores = unit(read(rows) - centre) @ centres.T
        return np.where(scores.max(axis=1) > bound, scores.argmax(axis=1), -1)

    people = np.full(count, -1)
    while len(waiting := np.flatnonzero(people < 0)):
        window, later, first = waiting[:_WINDOW], waiting[_WINDOW:], people.max() + 1
        rows = unit(read(window) - centre)
        own = link(rows, bound)
        people[window], centres = first + own, mean_by(rows, own)
        if (
            len(later)
            and np.mean(owners(evenly_sampled(later, _SAMPLE), centres) >= 0) < _SCATTERED
        ):
            later = later[:_SAMPLE]  # the window may have ended in the middle of a person
        for part in chunks(len(later), 1024):
            found = owners(later[part], centres)
            people[later[part][found >= 0]] = first + found[found >= 0]
    return people


def evenly_sampled(rows: Array, count: int) -> Array:
    """At most this many of the rows, in order, from all over."""
    chosen = np.random.default_rng(0).choice(len(rows), min(count, len(rows)), replace=False)
    return rows[np.sort(chosen)]

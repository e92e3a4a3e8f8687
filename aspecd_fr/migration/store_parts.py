"""Protecting a store part by part, so that it may be larger than memory."""

from collections.abc import Callable, Iterator

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.migration.store_people import store_people
from aspecd_fr.numeric.people import sum_by
from aspecd_fr.progress import track
from aspecd_fr.protection import balancing
from aspecd_fr.protection.protector import Protector, protect_rows
from aspecd_fr.protection.store_checking import ROWS
from aspecd_fr.readers.app_stores import Parts
from aspecd_fr.templates import Array, Matrix, unit

_ROWS_HELD = 30_000  # a batch with more is protected twice, so that memory stays flat

Read = Callable[[Array], Array]  # checked rows, by their numbers


def one_by_one(protector: Protector, read: Read, count: int) -> Parts:
    for part in track(list(chunks(count, ROWS)), "protecting", unit="parts"):
        numbers = np.arange(part.start, part.stop)
        yield numbers, protect_rows(protector.modules, read(numbers), protector.suppress)


def in_batches(protector: Protector, read: Read, count: int) -> tuple[int, Parts]:
    """The size of a batch, or 0 if the store cannot be balanced; and the balanced rows."""
    if not balancing.can_balance(protector.modules):
        return 0, iter(())
    axes = unit(protector.modules.principal_axes.T).T  # raw templates are told apart there too
    people = store_people(lambda numbers: unit(read(numbers)) @ axes, count)
    batches = balancing.batch_slices(int(people.max()) + 1)
    size = batches[-1].stop - batches[-1].start
    parts = (
        part
        for batch in track(batches, "balancing", unit="batches")
        for part in _batch(protector, read, people, batch)
    )
    return size if size >= balancing.FEWEST_PEOPLE else 0, parts


def _batch(protector: Protector, read: Read, people: Array, batch: slice) -> Parts:
    """Balance the people's means, and move each row with its person."""
    modules, profile, size = protector.modules, protector.suppress, batch.stop - batch.start
    numbers = np.flatnonzero((batch.start <= people) & (people < batch.stop))

    def protected() -> Iterator[tuple[Array, Matrix, Matrix]]:
        for part in chunks(len(numbers), ROWS):
            yield (
                numbers[part],
                *balancing.protect_and_classify(modules, read(numbers[part]), profile),
            )

    held = list(protected()) if len(numbers) <= _ROWS_HELD else []
    sums = sum(
        sum_by(np.hstack([rows, posteriors]), people[own] - batch.start, size)
        for own, rows, posteriors in held or protected()
    )
    means = sums / np.bincount(people[numbers] - batch.start).astype(np.float32)[:, None]
    templates, posteriors = np.split(means, [modules.length], axis=1)
    shifts = balancing.shifts(modules, templates, posteriors, [profile])
    for own, rows, _ in held or protected():
        yield own, balancing.settled(modules, rows + shifts[people[own] - batch.start], profile)

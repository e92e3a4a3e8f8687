"""What a gallery of these people would hold, worked out in memory."""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.numeric.people import mean_by, sum_by
from aspecd_fr.protection import balancing
from aspecd_fr.protection.protector import Protector, protect_rows
from aspecd_fr.templates import Array, Matrix


@dataclass(frozen=True)
class Enrolled:
    """A template a person, in the order of their numbers."""

    alone: Matrix  # as a gallery without a key stores them
    sealed: Matrix  # as a sealed gallery does
    batch: int  # how many people were balanced together, or 0


def enrolled(protector: Protector, raw: Matrix, people: Array, seed: int) -> Enrolled:
    """Nothing is stored, so the noise of balancing can be seeded."""
    modules, profile = protector.modules, protector.suppress
    people = np.unique(people, return_inverse=True)[1]
    if not balancing.can_balance(modules):
        alone = mean_by(np.asarray(protect_rows(modules, raw, profile)), people)
        return Enrolled(alone, alone, 0)
    protected, posteriors = balancing.protect_and_classify(modules, raw, profile)
    alone = mean_by(protected, people)
    posteriors = sum_by(posteriors, people)
    posteriors /= np.bincount(people)[:, None]
    noise = np.random.default_rng(seed)
    sealed, batch = balancing.balance(modules, alone, posteriors, [profile] * len(alone), noise)
    return Enrolled(alone, sealed, batch)

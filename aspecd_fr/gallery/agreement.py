"""Which of the photos filed under a person are really of that person."""

import numpy as np

from aspecd_fr.gallery.results import Refusal
from aspecd_fr.names import Profile
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.templates import Array, Matrix, unit

# A photo is plainly someone else if it scores no better than this share of alike strangers do.
_STRANGER_FMR = 2e-2
_VOTERS = 256


NOT_THEM = "this does not look like the person's other photos", "not_them"
UNDECIDED = "the person's photos show different people, and none is in most of them", "mixed_people"


def least_score(modules: ModuleSet, profile: Profile) -> float:
    """What a photo must reach to be taken for the person whom it is filed under."""
    return modules.rates(profile).alike.threshold(_STRANGER_FMR)


def admit(
    templates: Matrix, stored: Array | None, threshold: float, vouched: list[bool] | None = None
) -> list[Refusal | None]:
    """For each template, why it is refused. `stored` is the sum of those enrolled before.

    Those that are `vouched` for are taken however they score, and the rest must look like them.
    """
    if vouched and any(vouched):
        accepted = np.array(vouched)
        others = templates[~accepted]
        accepted[~accepted] = _gather(others, templates[accepted].sum(axis=0), threshold)
    elif stored is not None:
        accepted = _gather(templates, stored, threshold)
    elif len(templates) == 1:
        return [None]
    else:
        accepted = _largest_group(templates, threshold)
        rivals = templates[~accepted]
        if len(rivals) and _largest_group(rivals, threshold).sum() >= accepted.sum():
            return [UNDECIDED] * len(templates)
    return [None if taken else NOT_THEM for taken in accepted]


def _largest_group(templates: Matrix, threshold: float) -> Array:
    voters = templates[:: -(-len(templates) // _VOTERS)]
    support = np.maximum(voters @ voters.T - threshold, 0).sum(axis=1)
    return _gather(templates, voters[support.argmax()], threshold)


def _gather(templates: Matrix, start: Array, threshold: float) -> Array:
    """Take in templates until no more fit, so that running again takes in none."""
    accepted = np.zeros(len(templates), bool)
    while True:
        centre = unit(start + templates[accepted].sum(axis=0))
        joining = ~accepted & (templates @ centre >= threshold)
        if not joining.any():
            return accepted
        accepted |= joining

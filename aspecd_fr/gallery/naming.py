"""Which name each face of one photo gets, when enrolled people look alike."""

from collections.abc import Sequence

import numpy as np

Fits = dict[str, float]  # the people who reach the threshold for a face, and their scores


def assign_names(faces: Sequence[Fits]) -> list[str | None]:
    """Each face's best fit, except that a name is given twice only if nobody else fits."""
    names = [next(iter(fits), None) for fits in faces]
    named = [name for name in names if name]
    if len(set(named)) == len(named):
        return names
    from scipy.optimize import linear_sum_assignment

    people = list(dict.fromkeys(name for fits in faces for name in fits))
    # One more face with a name of its own is worth more than any difference of scores.
    bonus = 2 * len(faces)
    gains = [[fits[name] + bonus if name in fits else 0 for name in people] for fits in faces]
    for face, person in zip(*linear_sum_assignment(np.array(gains), maximize=True), strict=True):
        if people[person] in faces[face]:
            names[face] = people[person]
    return names

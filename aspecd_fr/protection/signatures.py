"""Telling from its values which modules have protected a template.

A signature is a few directions that raw templates use, and that the output of one set of modules
leaves empty. Rounding puts only a little into them, so a signature survives it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from aspecd_fr.numeric.arrays import from_json
from aspecd_fr.packs import Recogniser
from aspecd_fr.protection.module_file import SHIPPED, SUFFIX
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.templates import Array, Matrix

# Of the modules that earlier releases shipped, under "RECOGNISER: the words that name them".
# benchmarks/released_signatures.py writes the file.
RELEASED = Path(__file__).with_name("released_signatures.safetensors")
OWN = "these modules"
WIDTH = 32
# Limits on the root mean square in a signature's directions. Two decimals leave 0.004 there, and
# three leave 0.0004. Raw templates have over 0.016 in 32 directions, and over 0.002 in 8.
_WIDE_LIMIT, _NARROW_LIMIT = 0.01, 0.001
_SCREENED = 4  # directions of each signature that every row is tested on
_SCREEN_LIMIT = 0.015


@dataclass(frozen=True)
class Signatures:
    makers: tuple[str, ...]
    directions: tuple[Matrix, ...]  # each (d, width)
    screen: Matrix  # (d, makers * _SCREENED): the first directions of each, side by side

    def first_signed(self, rows: Matrix) -> tuple[int, list[str]] | None:
        """The first row of unit length that has any of the signatures, and whose they are."""
        screened = np.abs(rows @ self.screen).reshape(len(rows), len(self.makers), _SCREENED)
        suspects, kinds = np.nonzero(screened.max(axis=2) < _SCREEN_LIMIT)
        if not len(suspects):
            return None
        signed = np.zeros(len(suspects), bool)
        for kind in set(kinds.tolist()):
            signed[kinds == kind] = has_signature(
                rows[suspects[kinds == kind]], self.directions[kind]
            )
        for row in suspects[signed][:1]:
            return int(row), [self.makers[kind] for kind in kinds[signed & (suspects == row)]]
        return None


def has_signature(rows: Matrix, signature: Array) -> Array:
    """For each row of unit length."""
    limit = _WIDE_LIMIT if signature.shape[1] >= WIDTH else _NARROW_LIMIT
    return np.asarray(np.square(rows @ signature).mean(axis=1) < limit**2)


@lru_cache(maxsize=8)
def known_signatures(modules: ModuleSet) -> Signatures:
    """Those of these modules, with and without their key, and of all that were ever shipped."""
    own = [level.guards.signature for level in modules.levels.values()]
    distinct = {
        each.tobytes(): each.astype(np.float32) for each in own if each is not None
    }.values()
    found = [(OWN, each) for each in distinct]
    if modules.key:
        found += [(OWN, modules.rotated(each.T).T) for each in distinct]
    for words, each in _shipped(modules.recogniser):
        if not any(np.array_equal(each, same) for same in distinct):
            found.append((words, each))
    for name, each in safetensors.numpy.load_file(RELEASED).items():
        recogniser, words = name.split(": ")
        if modules.recogniser.pack and recogniser == modules.recogniser.name:
            found.append((words, each))
    found = [
        (maker, each.astype(np.float32)) for maker, each in found if len(each) == modules.length
    ]
    screen = np.hstack(
        [np.empty((modules.length, 0), np.float32), *(each[:, :_SCREENED] for _, each in found)]
    )
    return Signatures(tuple(maker for maker, _ in found), tuple(each for _, each in found), screen)


def _shipped(recogniser: Recogniser) -> Iterator[tuple[str, Array]]:
    """Of every level of the shipped module files, without reading the rest of them."""
    for path in sorted((SHIPPED / recogniser.name).glob(f"*{SUFFIX}")) if recogniser.pack else ():
        with safetensors.safe_open(path, "np") as file:
            manifest = from_json(file.get_tensor("manifest"))
            levels = manifest, *manifest["other_levels"].values()
            for key in dict.fromkeys(level["guards"].get("signature") for level in levels):
                if key:
                    yield f"those of the method {path.stem}", file.get_tensor(key)

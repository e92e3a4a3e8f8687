"""Record the signatures of a release's modules, before a later release stops shipping them.

By these, templates that the release protected are never taken for raw ones.

Usage: released_signatures.py RAW.npy RELEASE MODULE_FILE...
"""

import sys

import numpy as np
import safetensors.numpy

from aspecd_fr import Protector
from aspecd_fr.protection.signatures import RELEASED, WIDTH
from aspecd_fr.templates import unit


def signature(modules, raw):
    """Of the directions that no profile's output has, those that raw templates use most."""
    shares = np.array_split(raw, len(modules.profiles))
    outputs = [
        modules.module(own)(rows) for own, rows in zip(modules.profiles, shares, strict=True)
    ]
    protected = unit(np.concatenate(outputs)).astype(float)
    variances, axes = np.linalg.eigh(protected.T @ protected / len(protected))
    empty = axes[:, variances < 1e-9]
    outside = raw @ empty
    return empty @ np.linalg.eigh(outside.T @ outside)[1][:, : -WIDTH - 1 : -1]


if __name__ == "__main__":
    templates = np.load(sys.argv[1])
    raw = unit(np.random.default_rng(0).permutation(templates)[:8000])
    known = safetensors.numpy.load_file(RELEASED) if RELEASED.exists() else {}
    for path in sys.argv[3:]:
        modules = Protector(modules=path).modules
        strong = " strong" * (modules.privacy == "strong")
        words = f"the{strong} {modules.method} modules of release {sys.argv[2]}"
        known[f"{modules.recogniser.name}: {words}"] = signature(modules, raw).astype(np.float16)
    safetensors.numpy.save_file(known, RELEASED)

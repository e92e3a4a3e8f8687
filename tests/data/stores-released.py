"""Writes stores-released.npz. Run it with release 0.2.0 and its tests on the PYTHONPATH."""

from pathlib import Path

import numpy as np
from support import strangers

from aspecd_fr import Protector

OPTIONS = {"0.1.0": [{"modules": "0.1"}], "0.2.0": [{}, {"privacy": "strong"}]}

stores = {
    " ".join([release, method, *options.values()]): np.array(
        [Protector(own, method=method, **options)(strangers(1)[0]) for own in (None, "age")], "f2"
    )
    for release, variants in OPTIONS.items()
    for options in variants
    for method in ("transport", "aspecd")
}
np.savez(Path(__file__).with_suffix(".npz"), **stores)

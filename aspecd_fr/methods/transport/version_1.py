"""Reading the arrays of version 1, whose files hold none of its constants."""

from collections.abc import Mapping

import numpy as np

from aspecd_fr.numeric.arrays import from_json, to_json
from aspecd_fr.templates import Array

_CONSTANTS = {
    "router.routing_temperature": np.array(7.0),
    "router.labelling_temperature": np.array(2.0),
    "carrying.faint": np.array(0.3),
}
_RENAMED = {
    "mean": "reduction.mean",
    "basis": "reduction.basis",
    "router.strip": "router.strips.",
    "maps.": "carrying.",
    "further.": "evening.",
    "refine.groups": "refinement.gates",
    "refine.": "refinement.",
}
_CODE = {"cells": "cells", "centre": "centre", "code": "means", "directions": "directions"}


def upgraded(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The same steps, named as version 2 names them."""
    rest, new = dict(arrays), dict(_CONSTANTS)
    for place, (attribute, classes) in enumerate(from_json(rest.pop("classes")).items()):
        code = {now: rest.pop(f"{attribute}.{old}") for old, now in _CODE.items()}
        code |= {f"classes.{number}": to_json(name) for number, name in enumerate(classes)}
        code["attribute"] = to_json(attribute)
        new |= {f"codes.{place}.{name}": array for name, array in code.items()}
    for name, array in rest.items():
        old = next((start for start in _RENAMED if name.startswith(start)), None)
        new[_RENAMED[old] + name.removeprefix(old) if old else name] = array
    return new

"""Finding the templates among whatever else an app keeps, and putting others in their places."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.readers.app_stores.leftovers import leftovers
from aspecd_fr.readers.app_stores.nesting import DELETED, Keys, Leaf, is_numbers, leaves, rebuilt
from aspecd_fr.readers.app_stores.person_names import find_names
from aspecd_fr.templates import Array

_PREDICTIONS = ("gender", "sex", "age")


class Contents:
    """A template is any vector of the recogniser's length, wherever it lies."""

    def __init__(self, root: Any, length: int) -> None:
        self._root = root
        everything = list(leaves(root))
        arrays = {n: _templates(leaf, length) for n, leaf in enumerate(everything)}
        found = _without_columns(
            {n: rows for n, rows in arrays.items() if rows is not None}, length
        )
        self._leaves = [everything[number] for number in found]
        self._counts = [len(rows) for rows in found.values()]
        self.rows: Array = np.concatenate([*found.values()] or [np.empty((0, length), np.float32)])
        self.is_empty = not any(np.size(leaf.value) for leaf in everything)
        others = [leaf for number, leaf in enumerate(everything) if number not in found]
        self._predictions = list(filter(_is_prediction, others))
        self.removed = tuple(sorted({leaf.keys[-1] for leaf in self._predictions}))
        self.leftovers = leftovers(leaf for leaf in others if not _is_prediction(leaf))
        self.names = find_names(self._leaves, self._counts)

    def place(self, row: int) -> str:
        return self._leaves[int(np.searchsorted(np.cumsum(self._counts), row, "right"))].place

    def with_rows(self, rows: Array) -> Any:
        """A copy with each template replaced in its own form, and without the `removed` fields."""
        # A `Face` gives None for a field that is missing, where a dictionary would raise.
        changes: dict[Keys, Any] = {
            leaf.keys: None if type(leaf.containers[-1]) is dict else DELETED
            for leaf in self._predictions
        }
        ends = np.cumsum(self._counts).tolist()
        for leaf, count, end in zip(self._leaves, self._counts, ends, strict=True):
            changes[leaf.keys] = _in_form_of(leaf.value, rows[end - count : end])
        return rebuilt(self._root, changes)


def _templates(leaf: Leaf, length: int) -> Array | None:
    value = leaf.value
    if not is_numbers(value):
        return None
    shape = value.shape if isinstance(value, np.ndarray) else (len(value),)
    if shape[-1:] != (length,) and shape != (length, 1):
        return None
    array: Array = np.asanyarray(value)
    if array.dtype.kind in "biu" and not _has_both_signs(array):  # ids, or a grey photo
        return None
    try:
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=False).reshape(-1, length)
    except OverflowError:
        raise InputError(f"the template at {leaf.place} is not finite") from None


def _without_columns(found: dict[int, Array], length: int) -> dict[int, Array]:
    """Beside exactly 512 templates, their 512 dates or scores would pass for one more."""
    sure = {n: rows for n, rows in found.items() if len(rows) != 1 or _has_both_signs(rows)}
    return sure if sum(map(len, sure.values())) == length else found


def _has_both_signs(array: Array) -> bool:
    values = np.asarray(array)
    return bool(min((values < 0).sum(), (values > 0).sum()) > values.size / 10)


def _is_prediction(leaf: Leaf) -> bool:
    """The gender or age that InsightFace wrote on a `Face`, or on a dictionary made from one."""
    face = leaf.containers[-1] if leaf.containers else None
    if not isinstance(face, Mapping) or leaf.keys[-1] not in _PREDICTIONS or leaf.value is None:
        return False
    return type(face).__name__ == "Face" or not {"bbox", "det_score", "kps"}.isdisjoint(face)


def _in_form_of(old: Any, rows: Array) -> Any:
    if isinstance(old, np.ndarray):
        return rows.reshape(old.shape).astype(old.dtype if old.dtype.kind in "fO" else np.float32)
    return type(old)(np.asarray(rows[0], float).round(8).tolist())

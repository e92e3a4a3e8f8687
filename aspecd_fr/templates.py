"""Raw and protected templates, and the checks that keep them apart."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError

Matrix: TypeAlias = NDArray[np.float32]
Array: TypeAlias = NDArray[Any]


class Protected(np.ndarray[Any, np.dtype[np.float32]]):
    """Protected templates, marked with the modules and the profile that made them.

    The mark survives slicing, arithmetic, stacking and pickling, and `np.asarray` drops it.
    """

    modules: str = ""
    suppress: tuple[str, ...] = ()

    @classmethod
    def mark(cls, values: Array, modules: str, suppress: tuple[str, ...]) -> "Protected":
        marked = values.view(cls)
        marked.modules, marked.suppress = modules, suppress
        return marked

    def __array_finalize__(self, source: object) -> None:
        if isinstance(source, Protected):
            self.modules, self.suppress = source.modules, source.suppress

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # A sum or a dot product is a score, not a template.
        return array[()] if array.ndim == 0 else super().__array_wrap__(array, context, False)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(func, types, args, kwargs)
        if func in (np.stack, np.vstack, np.concatenate) and args:
            return Protected.mark(result, *_shared_mark(args[0]))
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if np.ndim(value):  # rows from elsewhere make this a mixture
            self.modules, self.suppress = _shared_mark([self, value])

    def __reduce__(self) -> tuple[Any, ...]:
        return Protected.mark, (np.asarray(self), self.modules, self.suppress)


def _shared_mark(parts: Any) -> tuple[str, tuple[str, ...]]:
    """The mark that all parts carry. A mixture gets a blank one, which no modules accept."""
    marks = {(p.modules, p.suppress) if isinstance(p, Protected) else ("", ()) for p in parts}
    return marks.pop() if len(marks) == 1 else ("", ())


def as_templates(values: Any) -> Array:
    """An array from an array, an InsightFace `Face`, or a list of either. Marks are kept."""
    if isinstance(values, dict):
        values = values.get("embedding")
        if values is None:
            raise InputError("this face has no embedding")
    if isinstance(values, np.ndarray):
        return values
    try:
        if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
            return np.stack([as_templates(row) for row in values])
        return np.asarray(values)
    except ValueError as error:
        if isinstance(error, InputError):
            raise
        raise InputError("the templates differ in length") from None


def check_templates(templates: Array, length: int | None = None, first: int = 0) -> None:
    """Refuse anything but rows of finite, non-zero numbers, naming the first bad row."""
    if templates.dtype.kind not in "fiu":
        raise InputError(f"templates must be numbers, not {templates.dtype}")
    if templates.ndim != 2:
        raise InputError(f"templates must be one a row, but their shape is {templates.shape}")
    if length is not None and templates.shape[1] != length:
        raise InputError(
            f"row {first} has {templates.shape[1]} values; "
            f"this recogniser's templates have {length}"
        )
    for rows in chunks(len(templates)):
        largest = np.abs(np.asarray(templates[rows], np.float32)).max(axis=1, initial=0)
        for row in np.flatnonzero(~np.isfinite(largest) | (largest == 0))[:1]:
            fault = "all zeros" if largest[row] == 0 else "not finite"
            raise InputError(
                f"the template in row {first + rows.start + row} (counted from 0) is {fault}"
            )


def unit(templates: Array) -> Matrix:
    """Scale each row to length one."""
    values = np.asarray(templates, np.float32)
    lengths = np.sqrt(np.einsum("...i,...i->...", values, values, dtype=np.float64))[..., None]
    return np.asarray(values / np.maximum(lengths, 1e-30).astype(np.float32))

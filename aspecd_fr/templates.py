"""Raw and protected templates, and the checks that keep them apart."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError

Matrix: TypeAlias = NDArray[np.float32]
Array: TypeAlias = NDArray[Any]


Mark: TypeAlias = tuple[str, tuple[str, ...]]
_MIXTURE: Mark = "", ()  # which no modules accept


class Protected(np.ndarray[Any, np.dtype[np.float32]]):
    """A NumPy array of protected templates that remembers how they were protected.

    A `Protector`, the drop-in and `protect_batch` return these. Use one as any other array. The
    mark lets the package see that it need not protect these templates again. It survives slicing,
    scaling, averaging and stacking. An array that also takes in other templates is marked as a
    mixture, and is accepted only if its values show that all of it is protected.

    `np.asarray` drops the mark. So does pickling, for the default method: the pickle then loads
    without this package, and the templates are recognised by their values instead.

    Attributes:
        suppress: The attributes that were removed.
        modules: A digest of the modules and the key that made the templates.

    Example:
        >>> protected = aspecd_fr.Protector("gender")(np.load("raw.npy"))
        >>> protected[0].suppress
        ('gender',)
    """

    _mark: list[Mark]  # views share it, since writing to one changes the others
    _length: int  # of a template
    _recognisable: bool

    @classmethod
    def mark(
        cls, values: Array, modules: str, suppress: tuple[str, ...], recognisable: bool = False
    ) -> "Protected":
        """Mark templates that are already protected. Apps have no need to call this.

        Args:
            values: The templates, which are not copied.
            modules: The digest of the modules that protected them.
            suppress: The attributes that were removed.
            recognisable: Whether the modules can tell all that from the values alone.

        Returns:
            A marked view of `values`.

        Example:
            >>> made = aspecd_fr.Protector("gender")(np.load("raw.npy"))
            >>> aspecd_fr.Protected.mark(np.array(made), made.modules, made.suppress).suppress
            ('gender',)
        """
        marked = values.view(cls)
        marked._mark, marked._length = [(modules, suppress)], values.shape[-1]
        marked._recognisable = recognisable
        return marked

    @property
    def modules(self) -> str:
        """A digest of the modules and the key; empty for a mixture."""
        return self._mark[0][0]

    @property
    def suppress(self) -> tuple[str, ...]:
        """The attributes that were removed; empty for a mixture."""
        return self._mark[0][1]

    def __array_finalize__(self, source: object) -> None:
        self._length = getattr(source, "_length", 0)
        self._recognisable = getattr(source, "_recognisable", False)
        if not isinstance(source, Protected):
            self._mark = [_MIXTURE]
        else:
            is_view = np.may_share_memory(np.asarray(self), np.asarray(source))
            self._mark = source._mark if is_view else [*source._mark]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        outs = inputs[:1] if method == "at" else options.get("out", ())
        mark = self._shared_mark([inputs, outs if "where" in options else ()])
        plain = {name: _unmarked(value) for name, value in options.items()}
        result = getattr(ufunc, method)(*_unmarked(inputs), **plain)
        for out in outs:
            if isinstance(out, Protected):
                out._take_in(mark)
        return outs[0] if len(outs) == 1 and method != "at" else self._marked(result, mark)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        mark = self._shared_mark([args, list(kwargs.values())])
        result = super().__array_function__(func, types, args, kwargs)
        target = kwargs.get("out", args[0] if args and result is None else None)
        if isinstance(target, Protected):  # as in `np.copyto`
            target._take_in(mark)
            return result
        marked = isinstance(result, Protected) and result._mark[0] == mark
        return result if marked else self._marked(result, mark)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if np.ndim(value):
            self._take_in(value._mark[0] if isinstance(value, Protected) else _MIXTURE)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._recognisable:
            return np.asarray(self).__reduce__()
        return Protected.mark, (np.asarray(self), self.modules, self.suppress)

    def _take_in(self, mark: Mark) -> None:
        if mark != self._mark[0]:
            self._mark[0] = _MIXTURE

    def _is_template(self, value: Any) -> bool:
        """Scores and lengths are not."""
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu" or not value.ndim:
            return False
        return bool(value.shape[-1] == self._length or value.shape == self.shape)

    def _shared_mark(self, parts: Any) -> Mark:
        """The mark that all templates among the parts carry."""
        if not isinstance(parts, list | tuple):
            unmarked = _MIXTURE if self._is_template(parts) else self._mark[0]
            return parts._mark[0] if isinstance(parts, Protected) else unmarked
        if parts and len(parts) == self._length and isinstance(parts[0], float | np.floating):
            return _MIXTURE  # a template as a list
        marks = {self._mark[0], *map(self._shared_mark, parts)}
        return marks.pop() if len(marks) == 1 else _MIXTURE

    def _marked(self, result: Any, mark: Mark) -> Any:
        if not self._is_template(result):
            return _unmarked(result)
        return Protected.mark(result, *mark, self._recognisable)


def _unmarked(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_unmarked, value))
    return np.asarray(value) if isinstance(value, Protected) else value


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

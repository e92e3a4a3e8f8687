"""The default method. Loading needs NumPy only; what fits is imported when it is called."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from aspecd_fr.errors import ModulesError
from aspecd_fr.methods.contract import FitOptions, LabelledTemplates, Module
from aspecd_fr.methods.transport import version_1, version_2
from aspecd_fr.methods.transport.module import NestedModule, TransportModule
from aspecd_fr.methods.transport.steps import Core
from aspecd_fr.numeric.arrays import from_arrays, from_json, to_arrays
from aspecd_fr.templates import Array

T = TypeVar("T")


class Transport:
    version = 3

    def __init__(self) -> None:
        self._fitted: dict[object, dict[str, Array]] = {}
        self._loaded: dict[tuple[int, ...], tuple[Any, Mapping[str, Array]]] = {}

    def fit(
        self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions
    ) -> NestedModule:
        from aspecd_fr.methods.transport.fitting import fit_core

        if (faces, options) not in self._fitted:
            self._fitted[faces, options] = to_arrays(fit_core(faces, options))
        return self._module(self._fitted[faces, options], suppress, "standard")

    def extend(
        self, base: Module, faces: LabelledTemplates, suppress: Sequence[str]
    ) -> NestedModule:
        from aspecd_fr.methods.transport.erasing import with_erasures

        if not isinstance(base, NestedModule):
            raise ModulesError(
                "attributes cannot be added to modules of an earlier version; add them to the "
                "shipped modules, or train new ones first",
                code="other_version",
            )
        if (faces, base) not in self._fitted:
            self._fitted[faces, base] = to_arrays(with_erasures(base.whole, faces))
        return self._module(self._fitted[faces, base], suppress, "standard")

    def load(self, arrays: Mapping[str, Array]) -> NestedModule:
        suppress, privacy = from_json(arrays["suppress"]), from_json(arrays["privacy"])
        return self._module(_shared(arrays), suppress, privacy)

    def load_earlier(self, arrays: Mapping[str, Array], version: int) -> TransportModule:
        def parse(stored: Mapping[str, Array]) -> version_2.Core:
            renamed = version_1.upgraded(stored) if version == 1 else stored
            return from_arrays(version_2.Core, renamed)

        stored = _shared(arrays)
        return TransportModule(self._once(parse, stored), stored, from_json(arrays["suppress"]))

    def people_needed(self, length: int) -> int:
        """As many as a class's covariance has numbers, or their classes can be read back."""
        return max(1000, round((0.275 * length) ** 2 / 2000) * 1000)

    def _module(
        self, stored: Mapping[str, Array], suppress: Sequence[str], privacy: str
    ) -> NestedModule:
        def parse(stored: Mapping[str, Array]) -> tuple[Callable[[str], Core], Core]:
            whole = from_arrays(Core, stored)
            return cache(whole.at_privacy), whole

        return NestedModule(*self._once(parse, stored), stored, suppress, privacy)

    def _once(self, parse: Callable[[Mapping[str, Array]], T], stored: Mapping[str, Array]) -> T:
        """Profiles share their arrays, and so one core."""
        key = tuple(map(id, stored.values()))
        if key not in self._loaded:
            self._loaded[key] = parse(stored), stored  # holding the arrays keeps their ids valid
        parsed: T = self._loaded[key][0]
        return parsed


def _shared(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: array for name, array in arrays.items() if name not in ("suppress", "privacy")}

"""The default method. Loading needs NumPy only; what fits is imported when it is called."""

from collections.abc import Mapping, Sequence

from aspecd_fr.errors import require_extra
from aspecd_fr.methods.contract import FitOptions, LabelledTemplates, Module
from aspecd_fr.methods.transport import version_1
from aspecd_fr.methods.transport.module import TransportModule
from aspecd_fr.methods.transport.steps import Core
from aspecd_fr.numeric.arrays import from_arrays, from_json, to_arrays
from aspecd_fr.templates import Array


class Transport:
    version = 2

    def __init__(self) -> None:
        self._fitted: dict[object, dict[str, Array]] = {}
        self._loaded: dict[tuple[object, ...], tuple[Core, Mapping[str, Array]]] = {}

    def fit(
        self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions
    ) -> TransportModule:
        require_extra("train", "torch", "sklearn")
        from aspecd_fr.methods.transport.fitting import fit_core

        if (faces, options) not in self._fitted:
            self._fitted[faces, options] = to_arrays(fit_core(faces, options))
        return self._module(self._fitted[faces, options], suppress)

    def extend(
        self, base: Module, faces: LabelledTemplates, suppress: Sequence[str]
    ) -> TransportModule:
        from aspecd_fr.methods.transport.erasing import with_erasures

        assert isinstance(base, TransportModule)
        if (faces, base) not in self._fitted:
            self._fitted[faces, base] = to_arrays(with_erasures(base, faces))
        return self._module(self._fitted[faces, base], suppress)

    def load(self, arrays: Mapping[str, Array]) -> TransportModule:
        shared = {name: array for name, array in arrays.items() if name != "suppress"}
        return self._module(shared, from_json(arrays["suppress"]))

    def load_earlier(self, arrays: Mapping[str, Array], version: int) -> TransportModule:
        shared = {name: array for name, array in arrays.items() if name != "suppress"}
        key = "upgraded", *map(id, shared.values())
        if key not in self._fitted:
            self._fitted[key] = version_1.upgraded(shared)
        return self._module(self._fitted[key], from_json(arrays["suppress"]))

    def people_needed(self, length: int) -> int:
        """As many as a class's covariance has numbers, or their classes can be read back."""
        return max(1000, round((0.275 * length) ** 2 / 2000) * 1000)

    def _module(self, stored: Mapping[str, Array], suppress: Sequence[str]) -> TransportModule:
        key = tuple(map(id, stored.values()))  # profiles share their arrays, and so one core
        if key not in self._loaded:
            self._loaded[key] = from_arrays(Core, stored), stored
        return TransportModule(*self._loaded[key], suppress)

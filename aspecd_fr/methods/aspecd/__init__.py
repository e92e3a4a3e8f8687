"""The paper's method. Loading needs NumPy only; what fits is imported when it is called."""

from collections.abc import Mapping, Sequence

from aspecd_fr.errors import require_extra
from aspecd_fr.methods.aspecd.chain import Chain
from aspecd_fr.methods.contract import FitOptions, LabelledTemplates
from aspecd_fr.templates import Array


class Aspecd:
    """The paper's method. As there, each attribute's module is trained alone, on raw templates."""

    ordered = True

    def __init__(self) -> None:
        self._fitted: dict[tuple[LabelledTemplates, str, FitOptions], dict[str, Array]] = {}

    def require_packages(self) -> None:
        require_extra("aspecd", "torch")

    def fit(self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions) -> Chain:
        self.require_packages()
        from aspecd_fr.methods.aspecd.fitting import fit_autoencoder

        arrays: dict[str, Array] = {}
        for position, attribute in enumerate(suppress):
            key = faces, attribute, options
            if key not in self._fitted:
                self._fitted[key] = fit_autoencoder(*faces.labelled(attribute), options)
            arrays |= {f"{position}.{name}": array for name, array in self._fitted[key].items()}
        return Chain(arrays)

    def load(self, arrays: Mapping[str, Array]) -> Chain:
        return Chain(arrays)

"""The table to decide from: what each holder reads at each privacy level, and what it costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from aspecd_fr.audit.intervals import Figure
from aspecd_fr.audit.measuring import Measured
from aspecd_fr.audit.protections import Protection
from aspecd_fr.names import PRIVACIES
from aspecd_fr.protection.reference import Reference, reference_for

MISSES = "misses"
NO_KEY, SEALED, KEY, TEMPLATES = "no_key", "sealed", "key", "templates"
HOLDERS = {
    NO_KEY: "a thief or the database's administrator, if there is no key",
    SEALED: "a thief or the database's administrator, if the gallery is sealed",
    KEY: "the holder of a sealed gallery's key",
    "key_and_photos": "a holder of the key who also has a quarter of the enrolled photos",
    TEMPLATES: "whoever holds the protected templates",
}
SETTINGS = {NO_KEY: "without a key", SEALED: "in a sealed gallery", TEMPLATES: "at 0.1% FMR"}
_LEAKS = {NO_KEY: "worst", KEY: "stored", "key_and_photos": "acquaintance", TEMPLATES: "worst"}


@dataclass(frozen=True)
class Cell:
    """One figure of the audit's table.

    Attributes:
        population: The `source` of these people, or "everyone".
        holder: One of `HOLDERS`: "templates" is for a method with no modules, and so no gallery.
        measure: An attribute, for the best attacker's AUC; or "misses", for the miss rate.
        privacy: The privacy level.
        figure: None if there are too few people, or if the holder has no template to attack.
        raw: The same figure with no protection.
        reference: What the shipped modules gave on public data.
    """

    population: str
    holder: str
    measure: str
    privacy: str
    figure: Figure | None
    raw: Figure | None
    reference: float | None = None

    def text(self, figure: Figure | float | None) -> str:
        """An AUC is shown as its range alone, since few people make its value look safe."""
        if figure is None:
            return "nothing" if self.holder == SEALED and self.measure != MISSES else "not known"
        if not isinstance(figure, Figure):
            return f"{figure:.1%}" if self.measure == MISSES else f"{figure:.2f}"
        return f"{figure.value:.1%} ({figure:.1%})" if self.measure == MISSES else f"{figure:.2f}"


def decision_table(protections: Sequence[Protection], results: Sequence[Measured]) -> list[Cell]:
    """Of the first method, a row at a time, with a cell for each of its levels."""
    levels = [
        (result, reference_for(protection.protector.modules))
        for protection, result in zip(protections, results, strict=True)
        if protection.protector and result.name == results[0].name
    ] or [(results[0], None)]
    levels.sort(key=lambda level: PRIVACIES.index(level[0].privacy or "standard"))
    cells = []
    for population in results[0].populations:
        balanced = any(result.populations[population].batch for result, _ in levels)
        columns = [_column(population, balanced, *level) for level in levels]
        cells += [cell for row in zip(*columns, strict=True) for cell in row]
    return cells


def _column(
    population: str, balanced: bool, result: Measured, reference: Reference | None
) -> Iterator[Cell]:
    found, level = result.populations[population], result.privacy or "protected"
    holders = (
        [NO_KEY, SEALED, KEY, *["key_and_photos"] * balanced] if result.modules else [TEMPLATES]
    )
    for holder in holders:
        for name in result.suppress:
            leak, known = found.attributes.get(name, {}).get(_LEAKS.get(holder, "")), None
            if reference and holder in (NO_KEY, KEY):
                known = reference.auc(name, found.batch if holder == KEY else 0)
            auc, raw = (leak.auc, leak.raw_auc) if leak else (None, None)
            yield Cell(population, holder, name, level, auc, raw, known)
    for holder in holders[:2]:
        row = population, holder, MISSES, level
        if found.gallery:
            own = found.gallery["sealed" if holder == SEALED else "unsealed"]
            yield Cell(*row, own.fnmr, found.gallery["raw"].fnmr)
        elif rates := found.verification.get("fnmr@1e-3"):
            yield Cell(*row, rates["protected"], rates["raw"])
        else:  # the reference is of clear photos, so it is no yardstick for a measured rate
            yield Cell(*row, None, None, reference.missed if reference else None)

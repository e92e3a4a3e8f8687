"""The table to decide from: what each holder reads at each privacy level, and what it costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from aspecd_fr.audit.intervals import Figure
from aspecd_fr.audit.measuring import Findings, Measured
from aspecd_fr.audit.protections import Protection
from aspecd_fr.protection.module_set import PRIVACIES
from aspecd_fr.protection.reference import Reference, reference_for

RAW, MISSES = "raw", "misses"
NO_KEY, SEALED, KEY, KEY_AND_PHOTOS = "no_key", "sealed", "key", "key_and_photos"
TEMPLATES = "templates"
HOLDERS = {
    NO_KEY: "a thief or the database's administrator, if there is no key",
    SEALED: "a thief or the database's administrator, if the gallery is sealed",
    KEY: "the holder of a sealed gallery's key",
    KEY_AND_PHOTOS: "a holder of the key who also has a quarter of the enrolled photos",
    TEMPLATES: "whoever holds the protected templates",
}
_LEAKS = {NO_KEY: "worst", KEY: "stored", KEY_AND_PHOTOS: "acquaintance", TEMPLATES: "worst"}
_COSTS = {
    NO_KEY: "without a key",
    SEALED: "in a sealed gallery",
    TEMPLATES: "at 0.1% false matches",
}


@dataclass(frozen=True)
class Cell:
    """One figure of the audit's table.

    Attributes:
        population: The table's `source`, or "everyone".
        holder: "no_key", "sealed", "key" or "key_and_photos"; or "templates" for a method that
            has no modules, and so no gallery.
        measure: An attribute, whose figure is the best attacker's AUC; or "misses", whose figure
            is the share of genuine comparisons that fail.
        privacy: A privacy level, or "raw" for no protection.
        figure: Its `value`, and its interval from `low` to `high`. It is None if there were too
            few people, and for the attributes of a sealed gallery, which has nothing to attack.
        reference: What the same modules gave on public data, if they are the shipped ones.
    """

    population: str
    holder: str
    measure: str
    privacy: str
    figure: Figure | None
    reference: float | None = None

    @property
    def text(self) -> str:
        if self.figure and self.measure == MISSES:
            return f"{self.figure.value:.1%} ({interval(self.figure, percent=True)})"
        if self.figure:  # the measured AUC is left out, since few people make it look safe
            return interval(self.figure)
        return "nothing" if self.holder == SEALED and self.measure != MISSES else "not known"

    @property
    def reference_text(self) -> str:
        if self.reference is None:
            return ""
        return f"{self.reference:.1%}" if self.measure == MISSES else f"{self.reference:.2f}"


Layout = list[tuple[str, list[tuple[str, list[Cell]]]]]  # headings, each with its labelled rows


def interval(figure: Figure, percent: bool = False, digits: int = 1) -> str:
    if percent:
        return f"{100 * figure.low:.{digits}f} to {figure.high:.{digits}%}"
    return f"{figure.low:.2f} to {figure.high:.2f}"


def decision_table(protections: Sequence[Protection], results: Sequence[Measured]) -> list[Cell]:
    """Of the first method, at each of its levels."""
    levels = [
        (result, reference_for(protection.protector.modules))
        for protection, result in zip(protections, results, strict=True)
        if protection.protector and result.name == results[0].name and results[0].privacy
    ] or [(results[0], None)]
    levels.sort(key=lambda level: PRIVACIES.index(level[0].privacy or "standard"))
    cells = []
    for population in results[0].populations:
        balanced = any(result.populations[population].batch for result, _ in levels)
        columns = [_column(population, balanced, *level) for level in levels]
        for row in zip(*columns, strict=True):
            cells += [row[0][0], *(protected for _, protected in row)]
    return cells


def layout(cells: Sequence[Cell]) -> Layout:
    """One population's cells, as the terminal and the report show them."""

    def heading(cell: Cell) -> str:
        if cell.measure == MISSES:
            return "Genuine comparisons that are missed"
        return f"Read by {HOLDERS[cell.holder]}"

    def label(cell: Cell) -> str:
        return _COSTS[cell.holder] if cell.measure == MISSES else cell.measure

    return [
        (title, [(name, list(row)) for name, row in groupby(section, label)])
        for title, section in groupby(cells, heading)
    ]


def _column(
    population: str, balanced: bool, result: Measured, reference: Reference | None
) -> Iterator[tuple[Cell, Cell]]:
    """Each row's cell without protection, and at this level."""
    found, level = result.populations[population], result.privacy or "protected"
    holders = [NO_KEY, SEALED, KEY] if result.modules else [TEMPLATES]
    for holder in [*holders, KEY_AND_PHOTOS] if balanced else holders:
        for name in result.suppress:
            row, known = (population, holder, name), None
            if reference and holder in (NO_KEY, KEY):
                known = reference.auc(name, found.batch if holder == KEY else 0)
            leak = found.attributes.get(name, {}).get(_LEAKS.get(holder, ""))
            raw, own = (leak.raw_auc, leak.auc) if leak else (None, None)
            yield Cell(*row, RAW, raw), Cell(*row, level, own, known)
    for holder in holders[:2]:
        row, (raw, own) = (population, holder, MISSES), _misses(found, holder)
        # The reference is of clear photos, so it is no yardstick for a rate that was measured.
        rates = (reference.raw_missed, reference.missed) if reference and not own else (None, None)
        yield Cell(*row, RAW, raw, rates[0]), Cell(*row, level, own, rates[1])


def _misses(found: Findings, holder: str) -> tuple[Figure | None, Figure | None]:
    if not found.verification:
        return None, None
    if holder == TEMPLATES:
        return found.verification["fnmr@1e-3"]["raw"], found.verification["fnmr@1e-3"]["protected"]
    stored = found.gallery["sealed" if holder == SEALED else "unsealed"]
    return found.gallery["raw"].fnmr, stored.fnmr

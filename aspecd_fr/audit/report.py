"""An audit's result, and its three forms: text, `results.json` and `report.html`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from aspecd_fr.audit.intervals import ATTACKER_PEOPLE
from aspecd_fr.audit.measuring import Measured
from aspecd_fr.audit.table import HOLDERS, MISSES, SETTINGS, Cell
from aspecd_fr.files import StrPath
from aspecd_fr.names import printable

_Layout = dict[str, dict[str, list[Cell]]]  # rows, by their heading and their label
_LEGEND = (
    "An attribute's figure is the best attacker's AUC: 0.50 is guessing, and 1.00 is always right.",
    "Ranges are 95% intervals. A figure in square brackets is the reference, from public data.",
)


@dataclass(frozen=True)
class Audit:
    """What `audit_people` found. `print` it for the table and the verdict.

    Attributes:
        table: The figures to decide from, a `Cell` for each holder, attribute and privacy level.
        verdict: What the table says at the recommended level, a sentence for each figure.
        cautions: What the figures rest on, and what they cannot tell.
        privacy: The recommended level. It is None for a method that has no modules.
        recommendation: The advice, in sentences.
        command: The command that enrols these people as advised.
        methods: Every figure of each method and level. docs/audit.md describes the fields.
        populations: For each population, its number of `people` and of `templates`, and the
            `classes` of each attribute that were tested.
        labels: "given", or "model-labelled" if any attribute was guessed.
        model_labelled: The attributes that were guessed.
        people: "named", or "guessed" if they were told apart by likeness.
        inputs: How many photos or templates were `offered`, and how many were `skipped`.
        date: The day of the audit.
        version: The release of aspecd-fr.
        seed: The seed, which gives the same figures again.

    Example:
        >>> audit = aspecd_fr.audit_people("photos", privacy="standard")
        >>> audit.populations["everyone"]["people"]
        2
        >>> audit.save("audit")
    """

    table: list[Cell]
    verdict: list[str]
    cautions: list[str]
    privacy: str | None
    recommendation: list[str]
    command: str | None
    methods: list[Measured]
    populations: dict[str, dict[str, Any]]
    labels: str
    model_labelled: tuple[str, ...]
    people: str
    inputs: dict[str, int]
    date: str
    version: str
    seed: int

    def __str__(self) -> str:
        parts = [self._table_lines(name, sections) for name, sections in self._layouts().items()]
        parts.append(list(_LEGEND))
        if not self.privacy or len({method.name for method in self.methods}) > 1:
            parts += [_aligned(self._comparison(name)) for name in self.populations]
        at = [f"At {self.privacy} privacy:"] if self.privacy else []
        parts += [at + [f"- {line}" for line in self.verdict]]
        parts += [["Keep in mind:"] + [f"- {line}" for line in self.cautions]]
        if self.command:
            parts.append([*self.recommendation, f"    {self.command}"])
        return "\n\n".join("\n".join(map(printable, lines)) for lines in parts)

    def save(self, folder: StrPath) -> None:
        """Write `results.json` and a self-contained `report.html`, replacing earlier ones.

        Args:
            folder: Where to write them. It is made if need be.
        """
        import jinja2

        loader = jinja2.PackageLoader("aspecd_fr.audit", ".")
        environment = jinja2.Environment(
            loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
        )
        page = environment.get_template("report.html.jinja").render(
            audit=self,
            layouts=self._layouts(),
            comparisons={name: self._comparison(name) for name in self.populations},
            attacker_people=ATTACKER_PEOPLE,
            MISSES=MISSES,
        )
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.json").write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")
        (folder / "report.html").write_text(page, encoding="utf-8")

    def _layouts(self) -> dict[str, _Layout]:
        layouts: dict[str, _Layout] = {name: {} for name in self.populations}
        for cell in self.table:
            heading, label = f"Read by {HOLDERS[cell.holder]}", cell.measure
            if cell.measure == MISSES:
                heading, label = "Genuine comparisons that are missed", SETTINGS[cell.holder]
            layouts[cell.population].setdefault(heading, {}).setdefault(label, []).append(cell)
        return layouts

    def _table_lines(self, population: str, layout: _Layout) -> list[str]:
        size, levels = (
            self.populations[population]["people"],
            dict.fromkeys(c.privacy for c in self.table),
        )
        rows = [[f"{population} ({size:,})", "no protection", *levels]]
        for heading, section in layout.items():
            rows.append([heading])
            for label, cells in section.items():
                own = cells[len(cells) // 2]
                rows.append([f"  {label}", own.text(own.raw), *map(_with_reference, cells)])
        return _aligned(rows)

    def _comparison(self, population: str) -> list[list[str]]:
        """A header, and a row a method: one template at a time, as research papers measure it."""
        names = self.populations[population]["classes"]
        header = [population, *(f"{kind} {name}" for name in names for kind in ("AUC", "SR"))]
        errors = {"eer": "EER", "fnmr@1e-2": "FNMR at 1%", "fnmr@1e-3": "FNMR at 0.1%"}
        errors = errors if self.methods[0].populations[population].verification else {}
        rows = [[*header, *errors.values()]]
        for side, method in [("raw", self.methods[0]), *(("protected", m) for m in self.methods)]:
            found = method.populations[population]
            leaks = [found.attributes[name]["one_template"] for name in names]
            pairs = [(own.raw_auc, None) if side == "raw" else (own.auc, own.sr) for own in leaks]
            rows.append(
                [
                    "raw" if side == "raw" else method.title,
                    *(f"{figure:.2f}" if figure else "" for pair in pairs for figure in pair),
                    *(f"{found.verification[key][side]:.1%}" for key in errors),
                ]
            )
        return rows


def _with_reference(cell: Cell) -> str:
    return cell.text(cell.figure) + (f" [{cell.text(cell.reference)}]" if cell.reference else "")


def _aligned(rows: list[list[str]]) -> list[str]:
    """A row of one cell is a heading, and sets no width."""
    full = [row for row in rows if len(row) == len(rows[0])]
    widths = [max(map(len, column)) for column in zip(*full, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

"""The audit's table in plain words. Each claim is made from one cell, so none can disagree."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from aspecd_fr.audit.inputs import AuditInput
from aspecd_fr.audit.intervals import ATTACKER_PEOPLE
from aspecd_fr.audit.measuring import Measured
from aspecd_fr.audit.population import FEWEST_IN_CLASS, Population
from aspecd_fr.audit.recognition import FEWEST_WITH_TWO
from aspecd_fr.audit.table import HOLDERS, MISSES, NO_KEY, SEALED, SETTINGS, Cell
from aspecd_fr.protection.balancing import FEWEST_PEOPLE
from aspecd_fr.protection.module_set import LEAKS
from aspecd_fr.protection.reference import grade
from aspecd_fr.thresholds.rates import VERIFY_FMR

MOST_EXTRA_MISSES = 0.03  # what a recommended level may add to the miss rate of raw templates
_WIDEST = 0.15  # a wider interval of an AUC says too little to go by


def recommend(table: Sequence[Cell], population: str) -> tuple[str, list[str]]:
    """A privacy level, and the sentences that advise it. `population` has the best known cost."""
    row = [c for c in table if (c.population, c.holder, c.measure) == (population, SEALED, MISSES)]
    level, why = _level({cell.privacy: cell for cell in row})
    advice = [f"Seal the gallery with a key, and use {level} privacy. {why}".strip()]
    if any(cell.holder == "key_and_photos" for cell in table):
        advice.append(
            "Enrol everyone in one run, so that they are balanced. Keep the enrolled photos "
            "from whoever holds the key; if you cannot, add --no-balance."
        )
    return level, advice


def findings(table: Sequence[Cell], level: str, result: Measured) -> list[str]:
    """What the table says at one level."""
    if result.fitted_to_these_people:
        return [
            "These figures are not valid: the modules were fitted to some of these very photos, "
            "and treat them unlike anyone else's. Audit other people."
        ]
    lines = [f"These modules {LEAKS}."] if result.modules and result.modules["leaks"] else []
    if result.modules:
        lines.append(
            "A sealed gallery shows a thief or the database's administrator nothing of anyone."
        )
    cells = [cell for cell in table if cell.privacy == level]
    if vague := [c for c in cells if c.measure != MISSES and c.holder != SEALED and _too_wide(c)]:
        has_reference = any(cell.reference for cell in vague)
        advice = " Plan for the reference, if it lies in the range." if has_reference else ""
        lines.append(
            'Wherever "may be" stands below, there were too few labelled people to tell, and the '
            f"worst case is given.{advice}"
        )
    topics = groupby(cells, lambda cell: (cell.population, cell.holder, cell.measure == MISSES))
    for (population, holder, is_cost), own in topics:
        where = f"In {population}: " if len(result.populations) > 1 else ""
        if not is_cost and holder != SEALED:
            lines.append(f"{where}To {HOLDERS[holder]}, {'; '.join(map(leak_words, own))}.")
        elif is_cost and holder != NO_KEY:
            lines.append(where + _cost_sentence(next(own)))
    return [*lines, "Suppression is not anonymity: a protected template still identifies people."]


def leak_words(cell: Cell) -> str:
    """The grade is always that of the interval's upper end, which rises as the people get fewer."""
    name, auc = cell.measure, cell.figure
    if auc and cell.raw and auc.low > cell.raw.value:
        return f"{name} is easier to read than it was with no protection (AUC {auc:.2f})"
    if auc and not _too_wide(cell):
        return f"{name} is {grade(auc.high)} (AUC {auc:.2f})"
    reference = f", reference {cell.reference:.2f}" if cell.reference else ""
    return f"{name} may be {grade(auc.high if auc else 1)} (AUC {cell.text(auc)}{reference})"


def cautions(given: AuditInput, populations: Sequence[Population], result: Measured) -> list[str]:
    """What the figures rest on, and what they cannot tell."""
    lines = []
    if given.guessed:
        lines.append(
            f"There were no labels of {' or '.join(given.guessed)}, so those figures are "
            "model-labelled: they say how well a model's guess from the raw template can be read."
        )
    if not given.named:
        lines.append("Nobody was named, so people were told apart by likeness.")
    for population in populations:
        where = f"In {population.name}: " if len(populations) > 1 else ""
        lines += [where + line for line in _cautions_of(given, population, result)]
    if given.skipped:
        lines.append(f"{given.skipped:,} of the {given.offered:,} photos gave no template.")
    used, usable = sum(len(own.people) for own in populations), given.offered - given.skipped
    if used < usable:
        lines.append(f"{used:,} of the {usable:,} templates were audited.")
    return [
        *lines,
        f"The upper end of each AUC allows for an attacker with {ATTACKER_PEOPLE:,} labelled faces "
        "of people like these, so it rises when few people are audited. An attacker with more "
        "faces than that can read more.",
    ]


def _too_wide(cell: Cell) -> bool:
    return cell.figure is None or cell.figure.high - cell.figure.low > _WIDEST


def _level(misses: dict[str, Cell]) -> tuple[str, str]:
    """Leave the standard level only where the measured cost gives a reason to."""
    if len(misses) == 1 or "standard" not in misses:
        return next(iter(misses)), ""
    standard, strong = misses["standard"], misses.get("strong")
    if not (standard.figure and standard.raw):
        return "standard", "That is the default, and the cost to these people is not known."
    limit = standard.raw.value + MOST_EXTRA_MISSES
    extra = f"{MOST_EXTRA_MISSES * 100:.0f} misses in 100 comparisons"
    if strong and strong.figure and strong.figure.high <= limit:
        return "strong", f"It hides the most, and adds fewer than {extra}."
    if standard.figure.low > limit and "light" in misses:
        return "light", f"Standard privacy would add more than {extra}."
    return "standard", f"Strong privacy might add more than {extra}." if strong else ""


def _cost_sentence(cell: Cell) -> str:
    if cell.figure:
        return (
            f"Of genuine comparisons, {cell.text(cell.figure)} are missed {SETTINGS[cell.holder]}, "
            f"against {cell.text(cell.raw)} with no protection."
        )
    known = f" The reference for clear photos is {cell.reference:.1%}." if cell.reference else ""
    return f"Measuring misses takes {FEWEST_WITH_TWO} named people with two photos each.{known}"


def _cautions_of(given: AuditInput, population: Population, result: Measured) -> Iterator[str]:
    found = result.populations[population.name]
    for name in result.suppress:
        seen = set(given.faces.labels[name][population.rows].tolist()) - {""}
        if name not in population.classes:
            yield f"Testing {name} takes two classes of {FEWEST_IN_CLASS} labelled people each."
        elif rare := len(seen) - len(population.classes[name]):
            yield f"{rare} of the {len(seen)} classes of {name} had too few people to test."
    if result.modules and not found.batch:
        yield (
            "These people would not be balanced. That takes modules that can do it, and "
            f"{FEWEST_PEOPLE} people who are enrolled together."
        )
    fmr = found.gallery["sealed"].fmr if found.gallery else None
    if fmr and fmr.low > 2 * VERIFY_FMR:
        yield (
            f"Different people of one gender and ethnicity match once in {1 / fmr.high:,.0f} to "
            f"{1 / fmr.low:,.0f} comparisons, not once in {1 / VERIFY_FMR:,.0f}. Unless some "
            "people are there under two names, ask for a lower false match rate."
        )

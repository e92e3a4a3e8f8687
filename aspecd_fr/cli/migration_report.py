"""What `protect` tells the developer of an app: what was done, and what to do next."""

import os
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from aspecd_fr.cli.output import count

if TYPE_CHECKING:
    from aspecd_fr import Conversion, Protector
    from aspecd_fr.migration.advice import Advice

_METRICS = {
    "cosine": "cosine",
    "l2": "L2 distance",
    "l2-squared": "squared L2 distance",
    "cosine-distance": "cosine distance",
}
_DEFAULT_RATE = "1 in 1,000 searches for a stranger"


def report(args: Namespace, protector: "Protector", result: "Conversion") -> Iterator[str]:
    yield from _written(args, protector, result)
    if result.advice:
        yield from ("", *_rates(result.advice), "", *_reasons(result.advice))
    yield from ("", f"Make the app read {args.target}, and add this after app.prepare(...):", "")
    yield from (f"    {line}" for line in _lines_to_paste(args, protector, result))
    yield ""
    yield (
        f"{args.source} still holds the raw templates, or less protected ones. Delete it, and its "
        f"backups, once the app works. Keep {result.protector} for as long as the store."
    )
    if protector.modules.key:
        key = args.key or f"in ASPECD_FR_KEY ({os.environ.get('ASPECD_FR_KEY')})"
        yield f"The store is rotated with the key {key}. Without it, the store is lost."


def _written(args: Namespace, protector: "Protector", result: "Conversion") -> Iterator[str]:
    wrote = f"Wrote {count(result, 'template')} to {args.target}"
    if result.same_scores:
        key = "under the new key" if protector.modules.key else "now with no key"
        yield f"{wrote}, {key}. Scores and thresholds are as they were."
    else:
        suppressed = _listed(protector.suppress or ("nothing",))
        yield f"{wrote}, with {suppressed} suppressed at {protector.modules.privacy} privacy."
    if result.batch:
        yield (
            f"They were balanced, {result.batch:,} people at a time. Whoever has this store and "
            "the enrolled photos of some of those people can read the others' attributes, more "
            "easily than without balancing."
        )
    elif args.balance:
        yield "They were not balanced: only transport can, from 100 people's raw templates."
    if result.removed:
        yield f"Removed {_listed(result.removed)} from the stored faces."
    if result.leftovers:
        yield "These were copied as they are. Remove those that the app does not need:"
    for own in result.leftovers:
        more = f" and {own.count - 1:,} more like it" if own.count > 1 else ""
        yield f"    {own.place}{more}: looks like {own.kind}"


def _listed(words: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _rates(advice: "Advice") -> Iterator[str]:
    points = {
        "before": advice.old,
        "advised": advice.advised,
        "with the old false match rate": advice.equivalent,
        "advised with --privacy light": advice.light,
    }
    row = "{:<30} {:>19}   {:>19}   {:>20}".format
    yield row("", _METRICS[advice.metric], "false matches", "genuine pairs missed")
    for label, point in points.items():
        if point:
            missed = "unknown" if point.miss_rate is None else f"{point.miss_rate:.1%}"
            yield row(label, f"{point.threshold:g}", _one_in(point.false_match_rate), missed)


def _one_in(rate: float) -> str:
    return f"1 in {float(f'{1 / rate:.2g}'):,.0f}" if rate > 1e-9 else "under 1 in 10^9"


def _reasons(advice: "Advice") -> Iterator[str]:
    people = count(advice.people, "person", "people")
    if advice.old is None:
        yield (
            f"The app's old threshold no longer holds. With the advised one, {_DEFAULT_RATE} "
            f"names one of the store's {people}. To keep the app's miss rate instead, run this "
            "again with --old-threshold or --old-distance."
        )
    elif advice.keeps_miss_rate:
        yield "The advised threshold keeps the app's miss rate."
    else:
        yield (
            "The advised threshold may miss more than the old one. A looser one would give more "
            f"false matches than before, and more than {_DEFAULT_RATE} among {people}."
        )
    yield (
        "False matches are per pair of templates, "
        + (
            "measured on the store, and extrapolated where they are rare. "
            if advice.false_matches_measured
            else "estimated from public data, because the store is too small. "
        )
        + (
            "Misses are measured on the store."
            if advice.misses_measured
            else "Misses are estimated for clear photos, because few people have several templates."
        )
    )


def _lines_to_paste(args: Namespace, protector: "Protector", result: "Conversion") -> Iterator[str]:
    modules = protector.modules
    key = f", key={args.key or os.environ['ASPECD_FR_KEY']!r}" if modules.key else ""
    yield "import aspecd_fr"
    yield f"protector = aspecd_fr.Protector.load({str(result.protector)!r}{key})"
    if modules.recognising or modules.guards.signature is not None:
        yield f"protector.check({args.target!r})  # raises unless the store is this protector's"
    yield "aspecd_fr.protect(app, protector=protector)"
    if advice := result.advice:
        rule = f"{_METRICS[advice.metric]} is at {'least' if advice.metric == 'cosine' else 'most'}"
        yield f"THRESHOLD = {result.advised_threshold:g}  # a match if the {rule} this"

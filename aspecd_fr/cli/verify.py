"""`verify`."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace

import aspecd_fr
from aspecd_fr.cli.commands import MODELS, argument, command, shared
from aspecd_fr.cli.hints import with_hint
from aspecd_fr.cli.inputs import exactly_one, model_options
from aspecd_fr.cli.output import (
    DONE,
    FAILED,
    NO_MATCH,
    SOME_SKIPPED,
    complain,
    count,
    emit,
    show,
    summarise,
)
from aspecd_fr.errors import InputError, PhotoError
from aspecd_fr.gallery.results import Verification
from aspecd_fr.names import label
from aspecd_fr.progress import track
from aspecd_fr.readers.tables import Table, read_table

_TRUTHS = dict.fromkeys(["1", "1.0", "true", "yes", "y", "t", "same"], True) | dict.fromkeys(
    ["0", "0.0", "false", "no", "n", "f", "different"], False
)


@command(
    "verify",
    "check whether two photos show the same person, or a photo shows an enrolled person",
    argument("photos", nargs="*", metavar="PHOTO", help="two photos, or one with --gallery"),
    argument("--gallery", help="a gallery file, or a postgresql:// URL"),
    argument("--person", metavar="ID", help="the enrolled person to compare the photo with"),
    *shared("suppress fmr encoding"),
    *MODELS,
    argument("--pairs", metavar="P.csv", help="columns first,second, and optionally same"),
    argument(
        "--face",
        metavar="N[,M]",
        help="the Nth face from the left in group photos; N,M for the first and the second photo",
    ),
)
def verify(args: Namespace) -> int:
    from aspecd_fr.verification import verify_pairs

    exactly_one(photos=args.photos, pairs=args.pairs)
    if args.gallery or args.person:
        return _report_one(_verify_claim(args), args.json)
    options = model_options(args) | {"suppress": args.suppress, "fmr": args.fmr}
    options["faces"] = _chosen_faces(args.face)
    if args.photos:
        if len(args.photos) != 2:
            raise InputError(f"verify compares two photos, not {len(args.photos)}")
        (result,) = verify_pairs([tuple(args.photos)], **options)
        return _report_one(result, args.json)
    table = read_table(args.pairs, ["first", "second"], args.encoding)
    truths = _truths(table)
    table.report_unused({"first", "second", "same"})
    results = verify_pairs(zip(table.paths("first"), table.paths("second"), strict=True), **options)
    outcomes: Counter[tuple[bool | None, bool | None]] = Counter()
    for row, result in enumerate(track(results, "verifying", len(table), "pairs")):
        first, second = table.columns["first"][row], table.columns["second"][row]
        if args.json:
            emit(replace(result, first=first, second=second))
        else:
            show(f"{first}  {second}  {_verdict(result)}")
        outcomes[truths[row], result.match] += 1
    summarise(_error_rates(outcomes), args.json)
    return SOME_SKIPPED if any(match is None for _, match in outcomes) else DONE


def _verify_claim(args: Namespace) -> Verification:
    if not (args.gallery and args.person) or len(args.photos) != 1 or args.suppress:
        raise InputError("--gallery and --person go together, with one photo and no --suppress")
    (photo,), face = args.photos, _chosen_faces(args.face)[1]
    with aspecd_fr.Gallery(args.gallery, create=False, **model_options(args)) as gallery:
        try:
            return gallery.verify(args.person, photo, face=face, fmr=args.fmr)
        except PhotoError as error:
            about = gallery.person(args.person)
            protector = aspecd_fr.Protector(about.suppress, modules=gallery.modules)
            threshold = protector.judge(0, 0, args.fmr).threshold
            return Verification(about.person, photo, None, threshold, None, str(error), error.code)


def _report_one(result: Verification, as_json: bool) -> int:
    if as_json:
        emit(result)
    if result.reason:
        complain(with_hint(result.reason, result.code))
        return FAILED
    if not as_json:
        show(_verdict(result))
    return DONE if result.match else NO_MATCH


def _verdict(result: Verification) -> str:
    if result.reason:
        return f"skipped, {with_hint(result.reason, result.code)}"
    verdict = "same person" if result.match else "not a match"
    return f"{verdict} (score {result.score:.3f}, threshold {result.threshold:.3f})"


def _chosen_faces(text: str | None) -> tuple[int | None, ...]:
    parts = [part.strip() for part in (text or "").split(",")]
    if len(parts) > 2 or not all(part.isdecimal() or not part for part in parts):
        raise InputError(f"--face takes N or N,M, counted from 1 at the left, not {text!r}")
    return tuple(int(part) if part else None for part in (parts * 2)[:2])


def _truths(table: Table) -> list[bool | None]:
    cells = [label(cell) for cell in table.columns.get("same", [""] * len(table))]
    for row, cell in enumerate(cells):
        if cell and cell not in _TRUTHS:
            raise table.error(row, f"same must be 1 or 0, true or false, yes or no, not {cell!r}")
    return [_TRUTHS.get(cell) for cell in cells]


def _error_rates(outcomes: Counter[tuple[bool | None, bool | None]]) -> str:
    def total(truths: tuple[bool | None, ...], matches: tuple[bool | None, ...]) -> int:
        return sum(outcomes[truth, match] for truth in truths for match in matches)

    either, any_ = (True, False), (True, False, None)
    text = (
        f"{count(outcomes.total(), 'pair')}: {total(any_, (True,)):,} matched, "
        f"{total(any_, (None,)):,} skipped."
    )
    if labelled := total(either, any_):
        right = outcomes[True, True] + outcomes[False, False]
        text += (
            f" Right: {right / labelled:.2%}, counting skipped pairs as wrong."
            f" False matches: {outcomes[False, True]:,} of {total((False,), either):,}."
            f" False non-matches: {outcomes[True, False]:,} of {total((True,), either):,}."
        )
    return text


COMMANDS = [verify]

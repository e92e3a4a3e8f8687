"""`search`."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import aspecd_fr
from aspecd_fr.batching import chunks
from aspecd_fr.cli.commands import GALLERY, MODELS, argument, command, shared
from aspecd_fr.cli.hints import with_hint
from aspecd_fr.cli.inputs import exactly_one, model_options
from aspecd_fr.cli.output import (
    DONE,
    SOME_SKIPPED,
    emit,
    show,
)
from aspecd_fr.faces.folders import filed_photos
from aspecd_fr.gallery.results import Match
from aspecd_fr.progress import track

if TYPE_CHECKING:
    from aspecd_fr.gallery.gallery import Gallery
    from aspecd_fr.templates import Array

_ROWS_AT_ONCE = 256


@command(
    "search",
    "name every face in photos",
    GALLERY,
    argument("photos", nargs="*", help="photos, or folders of them"),
    *shared("templates fmr"),
    *MODELS,
    argument("--top", type=int, default=5, metavar="K", help="candidates a face (default: 5)"),
)
def search(args: Namespace) -> int:
    from aspecd_fr.protection.checking import checked_rows
    from aspecd_fr.readers.template_files import load_templates

    exactly_one(photos=args.photos, templates=args.templates)
    code = DONE
    with aspecd_fr.Gallery(args.gallery, create=False, **model_options(args)) as gallery:
        if args.templates:
            # Checked as a whole, so that an error names the row's number in the file.
            rows = checked_rows(load_templates(args.templates), gallery.modules)
            matches = track(_search_rows(gallery, rows, args), "searching", len(rows), "rows")
        else:
            photos = [photo for _, photo in filed_photos(args.photos)]
            lists = gallery.search_many(photos, args.top, fmr=args.fmr)
            matches = chain.from_iterable(track(lists, "searching", len(photos), "photos"))
        for match in matches:
            code = SOME_SKIPPED if match.reason else code
            emit(match) if args.json else show(_describe(match))
    return code


def _search_rows(gallery: "Gallery", rows: "Array", args: Namespace) -> Iterator[Match]:
    """In slices, so that results appear as they are found and memory stays flat."""
    for part in chunks(len(rows), _ROWS_AT_ONCE):
        matches = gallery.search_templates(rows[part], args.top, fmr=args.fmr)
        yield from (replace(match, row=row) for row, match in enumerate(matches, part.start))


def _describe(match: Match) -> str:
    where = match.photo if match.row is None else f"row {match.row}"
    box = f" {list(match.box)}" if match.box else ""
    if match.reason:
        return f"{where}{box}: skipped, {with_hint(match.reason, match.code)}"
    scores = [f"{candidate.person} {candidate.score:.2f}" for candidate in match.candidates]
    if scores:
        scores[0] += f", threshold {match.threshold:.2f}"
    if match.person is None:
        return f"{where}{box}: nobody enrolled" + (
            f" (closest: {'; '.join(scores)})" if scores else ""
        )
    return f"{where}{box}: {scores[0]}" + (
        f" (then: {', '.join(scores[1:])})" if scores[1:] else ""
    )


COMMANDS = [search]

"""`search`."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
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
from aspecd_fr.errors import InputError
from aspecd_fr.faces.folders import filed_photos
from aspecd_fr.gallery.results import Match
from aspecd_fr.progress import track

if TYPE_CHECKING:
    from aspecd_fr.gallery.gallery import Gallery

_ROWS_AT_ONCE = 256


@command(
    "search",
    "name every face in photos",
    GALLERY,
    argument("photos", nargs="*", help="photos, or folders of them"),
    *shared("templates fmr"),
    *MODELS,
    argument(
        "--top", type=int, default=5, metavar="K", help="candidates for each face (default: 5)"
    ),
    argument("--draw", metavar="DIR", help="write each photo here, with its boxes and names"),
)
def search(args: Namespace) -> int:
    exactly_one(photos=args.photos, templates=args.templates)
    if args.templates and args.draw is not None:
        raise InputError("--draw needs photos, so it cannot go with --templates")
    code = DONE
    with aspecd_fr.Gallery(args.gallery, create=False, **model_options(args)) as gallery:
        for match in (_search_templates if args.templates else _search_photos)(gallery, args):
            code = SOME_SKIPPED if match.reason else code
            emit(match) if args.json else show(_describe(match))
    return code


def _search_photos(gallery: "Gallery", args: Namespace) -> Iterator[Match]:
    from aspecd_fr.cli.drawings import drawing_paths, save_drawing

    photos = [photo for _, photo in filed_photos(args.photos)]
    drawings = None if args.draw is None else drawing_paths(photos, Path(args.draw))
    found = gallery.search_many(photos, args.top, fmr=args.fmr)
    for number, matches in enumerate(track(found, "searching", len(photos), "photos")):
        if drawings:
            save_drawing(photos[number], matches, drawings[number])
        yield from matches


def _search_templates(gallery: "Gallery", args: Namespace) -> Iterator[Match]:
    """In slices, so that results appear as they are found and memory stays flat."""
    from aspecd_fr.gallery.requests import checked_templates
    from aspecd_fr.protection.keys import find_key
    from aspecd_fr.readers.app_stores import store_rows

    # Checked as a whole, so that an error gives the row's number in the file.
    rows, modules = store_rows(args.templates, gallery.modules.length), gallery.modules
    rows = checked_templates(rows, modules, find_key(args.key))
    found = chain.from_iterable(
        gallery.search_templates(rows[part], args.top, fmr=args.fmr)
        for part in chunks(len(rows), _ROWS_AT_ONCE)
    )
    for row, match in enumerate(track(found, "searching", len(rows), "rows")):
        yield replace(match, row=row)


def _describe(match: Match) -> str:
    where = match.photo if match.row is None else f"row {match.row}"
    box = f" {list(match.box)}" if match.box else ""
    if match.reason:
        return f"{where}{box}: skipped, {with_hint(match.reason, match.code)}"
    scores = {each.person: f"{each.person} {each.score:.2f}" for each in match.candidates}
    threshold = f"threshold {match.threshold:.2f}" if scores else ""
    if match.person is None:
        closest = f" ({threshold}; closest: {', '.join(scores.values())})" if scores else ""
        return f"{where}{box}: nobody enrolled{closest}"
    named, *rivals = (scores.pop(name, name) for name in (match.person, *match.rivals))
    also = f"; also matches {', '.join(rivals)}" if rivals else ""
    then = f" (then: {', '.join(scores.values())})" if scores else ""
    return f"{where}{box}: {named}, {threshold}{also}{then}"


COMMANDS = [search]

"""`forget`, and what keeps an erasure in force: `erasures`, `copy` and `restore`."""

from argparse import Namespace
from collections import Counter
from dataclasses import asdict
from datetime import date

import aspecd_fr
from aspecd_fr.cli.commands import GALLERY, argument, command, shared
from aspecd_fr.cli.output import DONE, count, emit, show, summarise
from aspecd_fr.cli.records import report_absent
from aspecd_fr.errors import InputError
from aspecd_fr.names import person_name
from aspecd_fr.readers.tables import read_table


@command(
    "forget",
    "erase people, and give a receipt for each",
    GALLERY,
    argument("people", nargs="*", metavar="person"),
    argument("--not-in", metavar="M.csv", help="all who are not in this table's person column"),
    argument("--expect", type=int, metavar="N", help="confirms that --not-in erases so many"),
    argument("--expired", action="store_true", help="all whose last day has passed"),
    argument("--dry-run", action="store_true", help="show who would be erased, and erase nobody"),
    *shared("encoding key"),
)
def forget(args: Namespace) -> int:
    if sum(map(bool, (args.people, args.not_in, args.expired))) != 1:
        raise InputError("name the people to forget, or give either --not-in or --expired")
    if args.expect is not None and not args.not_in:
        raise InputError("--expect goes with --not-in")
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        if args.not_in:
            staying = read_table(args.not_in, ["person"], args.encoding).people()
            erased = gallery.forget_not_in(staying, dry_run=args.dry_run, expect=args.expect)
        elif args.expired:
            erased = gallery.forget_expired(dry_run=args.dry_run)
        elif args.dry_run:
            erased = [
                name for name in dict.fromkeys(map(person_name, args.people)) if name in gallery
            ]
        else:
            erased = gallery.forget(*args.people)
        for person in erased:
            if args.dry_run:
                line, text = {"status": "would_forget"}, f"Would forget {person}."
            else:
                receipt = gallery.receipt(person)
                line = {"status": "forgotten"} | asdict(receipt)
                text = (
                    f"Forgot {person}. Receipt {receipt.receipt}: erased from {receipt.gallery} "
                    f"at {receipt.erased}."
                )
            emit({"person": person} | line) if args.json else show(text)
    if not erased and not args.people:
        summarise("There is nobody to forget.", args.json)
    return report_absent(args.people, set(erased), args.json)


@command(
    "erasures",
    "show, export or purge the erasure log, which names nobody",
    GALLERY,
    argument("--out", metavar="FILE", help="export it, for a restore if the gallery is lost"),
    argument("--purge", action="store_true", help="stop remembering"),
    argument("--before", type=date.fromisoformat, metavar="DATE", help="purge only older ones"),
    *shared("key"),
)
def erasures(args: Namespace) -> int:
    if args.before and not args.purge:
        raise InputError("--before goes with --purge")
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        if args.out:
            gallery.export_erasures(args.out)
        if args.purge:
            purged = gallery.purge_erasures(args.before)
            emit({"purged": purged}) if args.json else show(
                f"Purged {count(purged, 'entry', 'entries')}."
            )
            return DONE
        remembered = gallery.erasures()
    if args.json:
        emit(remembered)
    kinds = Counter(entry["kind"] for entry in remembered["erasures"])
    details = ", ".join(f"{number:,} {kind}" for kind, number in sorted(kinds.items()))
    explained = f": {details}. A person usually has two, one for their id and one for their uid"
    entries = count(kinds.total(), "entry", "entries")
    summarise(f"The erasure log has {entries}{explained if kinds else ''}.", args.json)
    return DONE


@command(
    "copy",
    "back up a gallery in use, move it to or from a server, seal it, or make it stronger",
    GALLERY,
    argument("target", help="a new file, or the URL of a database without a gallery"),
    argument(
        "--new-key", metavar="FILE", help="seal the copy with this key, which is made if need be"
    ),
    *shared("privacy"),
    *shared("key"),
)
def copy(args: Namespace) -> int:
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        people = gallery.copy_to(args.target, new_key=args.new_key, privacy=args.privacy)
    if args.json:
        emit({"people": people})
    summarise(f"Copied {count(people, 'person', 'people')}.", args.json)
    if args.new_key or args.privacy:
        summarise("Once the copy is in use, destroy the old gallery and its backups.", args.json)
    return DONE


@command(
    "restore",
    "bring a backup back, less what has been erased or tightened since",
    argument("backup", help="a copy of the gallery"),
    GALLERY,
    argument(
        "--erasures",
        metavar="FILE",
        help="if the gallery is lost: the list that `erasures --out` wrote, or the damaged gallery",
    ),
    *shared("key"),
)
def restore(args: Namespace) -> int:
    result = aspecd_fr.restore(args.backup, args.gallery, args.erasures, key=args.key)
    if args.json:
        emit(result)
    summarise(
        f"Restored {count(result.people, 'person', 'people')} from the backup into the gallery. "
        f"Of the backup's people, {result.erased:,} stay erased, and {result.tightened:,} keep a "
        f"stricter profile. {result.dropped:,} came after it, and have to be enrolled again.",
        args.json,
    )
    for person in result.replaced:
        advice = "their photos were replaced since; enrol the new ones with --person"
        summarise(f"{person} is left out: {advice}.", args.json)
    for doubt in result.doubts:
        summarise(f"{doubt}.", args.json)
    return DONE


COMMANDS = [forget, erasures, copy, restore]

"""Commands that show and correct records. None of them loads a face model."""

import json
from argparse import Namespace
from collections.abc import Collection, Sequence

import aspecd_fr
from aspecd_fr.cli.commands import GALLERY, argument, command, shared
from aspecd_fr.cli.output import (
    DONE,
    SOME_SKIPPED,
    complain,
    count,
    emit,
    show,
    summarise,
    table,
    write,
)
from aspecd_fr.errors import InputError
from aspecd_fr.files import private_file, refuse_to_overwrite
from aspecd_fr.names import person_name


@command(
    "tighten",
    "suppress more for people, without their photos",
    GALLERY,
    argument("people", nargs="*", metavar="person"),
    argument("--everyone", action="store_true", help="all who are enrolled"),
    argument("--suppress", required=True, metavar="A,B", help="attributes to remove too"),
    *shared("key"),
)
def tighten(args: Namespace) -> int:
    if bool(args.people) == args.everyone:
        raise InputError("name the people to tighten, or say --everyone")
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        names = args.people or [about.person for about in gallery.people()]
        people = gallery.tighten(names, args.suppress)
    for about in people:
        emit(about.to_json()) if args.json else show(f"{about.person}: {','.join(about.suppress)}")
    return report_absent(args.people, {about.person for about in people}, args.json)


@command("list", "who is enrolled", GALLERY, *shared("key"))
def list_people(args: Namespace) -> int:
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        if args.json:
            for about in gallery.people():
                write(json.dumps(about.to_json()))
        else:
            rows = [
                (about.person, ",".join(about.suppress), about.photos, about.expires or "")
                for about in gallery.people()
            ]
            expires = "expires" if any(row[3] for row in rows) else ""
            table(["person", "suppress", "photos", expires], rows)
    return DONE


@command("info", "what a gallery was made with, and its thresholds", GALLERY, *shared("fmr key"))
def info(args: Namespace) -> int:
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        facts = gallery.info(args.fmr)
    if args.json:
        emit(facts)
        return DONE
    recogniser = facts["recogniser"]
    show(f"gallery     {facts['gallery']} (format {facts['format']})")
    show(f"people      {facts['people']:,}")
    show(f"recogniser  {recogniser['name']} ({recogniser['digest'][:12]})")
    show(f"method      {facts['method']} {facts['version']} (modules {facts['modules'][:12]})")
    show(f"privacy     {facts['privacy']}")
    show(f"sealed      {'yes' if facts['sealed'] else 'no'}")
    show(f"fmr         {facts['fmr']:g} a search")
    for paragraph in filter(None, (facts["protection"], " ".join(facts["reference"]))):
        write()
        show(paragraph)
    if facts["profiles"]:
        write()
        rows = [
            (",".join(row["suppress"]), f"{row['people']:,}", row["threshold"], _miss(row))
            for row in facts["profiles"]
        ]
        table(["suppress", "people", "threshold", "expected miss rate"], rows)
        write(
            "\nThe threshold is for ordinary faces, and rises for poor ones. Misses are for one "
            "photo a person:\nthe low end for clear photos from the front, the high end for small "
            "or turned faces."
        )
    return DONE


@command(
    "export",
    "all that a gallery holds about a person, as JSON",
    GALLERY,
    argument("person"),
    argument("--out", metavar="FILE", help="a file that only its owner can read"),
    *shared("key"),
)
def export(args: Namespace) -> int:
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        record = gallery.export(args.person)
    if args.out:
        refuse_to_overwrite(args.out)
        with private_file(args.out) as draft:
            draft.write_text(json.dumps(record) + "\n", encoding="utf-8")
    else:
        emit(record)
    return DONE


@command(
    "rename", "correct a person's id", GALLERY, argument("old"), argument("new"), *shared("key")
)
def rename(args: Namespace) -> int:
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        about = gallery.rename(args.old, args.new)
    emit(about.to_json()) if args.json else show(f"Renamed {args.old} to {about.person}.")
    return DONE


@command(
    "merge",
    "make two records of one person one, with the stricter profile",
    GALLERY,
    argument("keep", help="the id that stays"),
    argument("other"),
    *shared("key"),
)
def merge(args: Namespace) -> int:
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        about = gallery.merge(args.keep, args.other)
    text = f"Merged {args.other} into {about.person}: {','.join(about.suppress)}"
    emit(about.to_json()) if args.json else show(text)
    return DONE


@command("duplicates", "pairs of records that seem to be one person", GALLERY, *shared("fmr key"))
def duplicates(args: Namespace) -> int:
    with aspecd_fr.Gallery(args.gallery, key=args.key, create=False) as gallery:
        pairs = gallery.duplicates(fmr=args.fmr)
    if args.json:
        for pair in pairs:
            emit(pair)
    elif pairs:
        table(["first", "second", "score"], ((p.first, p.second, f"{p.score:.2f}") for p in pairs))
    summarise(f"Found {count(len(pairs), 'pair')}.", args.json)
    return DONE


def _miss(profile: dict[str, float | None]) -> str:
    clear, poor = profile["miss_rate_of_clear_photos"], profile["expected_miss_rate"]
    if poor is None:
        return "not measured"
    return f"up to {poor:.0%}" if clear in (None, poor) else f"{clear:.0%} to {poor:.0%}"


def report_absent(asked: Sequence[str], found: Collection[str], as_json: bool) -> int:
    absent = [name for name in dict.fromkeys(map(person_name, asked)) if name not in found]
    for name in absent:
        complain(f"{name} is not enrolled")
        if as_json:
            emit(
                {
                    "person": name,
                    "status": "skipped",
                    "reason": "not enrolled",
                    "code": "not_enrolled",
                }
            )
    return SOME_SKIPPED if absent else DONE


COMMANDS = [list_people, info, export, tighten, rename, merge, duplicates]

"""`enroll` and `reenroll`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import aspecd_fr
from aspecd_fr.cli.commands import GALLERY, MODELS, PHOTOS, argument, command, shared
from aspecd_fr.cli.consent_columns import consents
from aspecd_fr.cli.hints import with_hint
from aspecd_fr.cli.inputs import (
    exactly_one,
    expiries,
    model_options,
    modules_to_come,
    photo_entries,
)
from aspecd_fr.cli.output import DONE, SOME_SKIPPED, count, emit, show, summarise
from aspecd_fr.errors import InputError, MissingGalleryError, require_extra
from aspecd_fr.gallery.results import Enrolment
from aspecd_fr.progress import say
from aspecd_fr.readers.tables import read_table

if TYPE_CHECKING:
    from aspecd_fr.protection.module_set import ModuleSet


@command(
    "enroll",
    "add people to a gallery, which is made if need be",
    GALLERY,
    PHOTOS,
    *shared("person face manifest templates labels suppress encoding"),
    argument("--expires", metavar="DATE", help="the last day on which they are named, or never"),
    argument("--replace", action="store_true", help="in place of each person's earlier photos"),
    argument("--again", action="store_true", help="enrol people who were forgotten"),
    *MODELS,
    argument("--ray", metavar="ADDRESS", help="spread the work over this Ray cluster"),
)
def enroll(args: Namespace) -> int:
    from aspecd_fr.gallery.consent import asked_profile, last_day
    from aspecd_fr.gallery.enrolment import checks_resemblance
    from aspecd_fr.protection.checking import checked_rows
    from aspecd_fr.readers.template_files import load_templates

    exactly_one(photos=args.photos, manifest=args.manifest, templates=args.templates)
    if bool(args.templates) != bool(args.labels) or (args.templates and (args.ray or args.person)):
        raise InputError("--templates and --labels go together, and without --person or --ray")
    modules = _modules(args, needs_faces=not (args.templates or args.ray))
    check = partial(asked_profile, modules)
    if args.suppress is not None:
        check(args.suppress)
    last_day(args.expires)
    refused: list[Enrolment] = []
    if args.templates:
        templates = checked_rows(load_templates(args.templates), modules)
        table = read_table(args.labels, ["person"], args.encoding)
        table.check_rows(len(templates))
        people = table.people()
        columns = people, templates, consents(table, args.suppress, check)
        expires = expiries(table, args.expires)
    else:
        entries, refused = photo_entries(args, check)
        people = [entry.person for entry in entries]
    prepare = None
    if args.ray:
        require_extra("ray", "ray", "nacl", "psutil")
        from aspecd_fr.cluster.enrolment import on_ray

        prepare = on_ray(args.ray, args.pack, args.device)
    # Whoever is named alone is meant, and does not come from a list that was not kept up.
    named = bool(args.person) or (len(args.photos) == 1 and Path(args.photos[0]).is_file())
    options = {"replace": args.replace, "again": args.again or named}
    with aspecd_fr.Gallery(args.gallery, **model_options(args)) as gallery:
        report, before = _Reporter(args, refused), len(gallery)
        if args.templates:
            gallery.stream_templates(*columns, expires=expires, report=report, **options)
        else:
            gallery.enroll_many(entries, prepare=prepare, report=report, **options)
        if len(gallery) > before and not checks_resemblance(len(set(people)), before):
            say("So many were not compared with the others; `aspecd-fr duplicates` does that.")
        return report.finish(gallery.protection())


@command(
    "reenroll",
    "enrol a gallery's people into a new one, with newer modules and the same consent",
    argument("old", help="the gallery that says who is enrolled, and with what consent"),
    argument("gallery", metavar="new", help="the gallery to make"),
    PHOTOS,
    *shared("manifest encoding"),
    *MODELS,
    argument("--old-key", metavar="FILE", help="the old gallery's key, if it is another"),
)
def reenroll(args: Namespace) -> int:
    exactly_one(photos=args.photos, manifest=args.manifest)
    with aspecd_fr.Gallery(args.old, key=args.old_key, create=False) as old:
        entries, refused = photo_entries(args)
        _modules(args, needs_faces=True)
        with aspecd_fr.Gallery(args.gallery, **model_options(args)) as new:
            report = _Reporter(args, refused)
            new.reenroll(old, entries, report=report)
            code = report.finish(new.protection())
    summarise(
        "Once the new gallery is in use, destroy the old one and its backups. They hide less, and "
        "two versions of a template show how it was balanced, and so the person's classes.",
        args.json,
    )
    return code


def _modules(args: Namespace, needs_faces: bool) -> "ModuleSet":
    """Those that the gallery has or will have: bad input must not leave an empty gallery behind."""
    try:
        with aspecd_fr.Gallery(args.gallery, create=False, **model_options(args)) as gallery:
            return gallery.modules
    except MissingGalleryError:
        return modules_to_come(args, needs_faces)


class _Reporter:
    """Prints each result as it comes, and a summary at the end."""

    def __init__(self, args: Namespace, refused: Iterable[Enrolment] = ()) -> None:
        self._json = args.json
        self._kind = "template" if getattr(args, "templates", None) else "photo"
        self._statuses: Counter[str] = Counter()
        self._enrolled: set[str] = set()
        self._noted: set[str] = set()
        for result in refused:
            self(result)

    def __call__(self, result: Enrolment) -> None:
        self._statuses[result.status] += 1
        if result.status == "enrolled":
            self._enrolled.add(result.person)
        if self._json:
            emit(result)
        elif result.status == "skipped":
            where = result.photo or (result.person if result.row is None else f"row {result.row}")
            show(f"skipped {where}: {with_hint(result.reason, result.code)}")
        elif (result.reason or result.resembles) and result.person not in self._noted:
            self._noted.add(result.person)
            resembles = result.resembles and f"resembles {result.resembles}"
            show(f"{result.person}: {'; '.join(filter(None, (result.reason, resembles)))}")

    def finish(self, protection: str) -> int:
        statuses = self._statuses
        changes = "".join(f"{statuses[s]:,} {s}, " for s in ("tightened", "updated") if statuses[s])
        summarise(
            f"Enrolled {count(statuses['enrolled'], self._kind)} "
            f"of {count(len(self._enrolled), 'person', 'people')}; "
            f"{changes}{statuses['unchanged']:,} unchanged, {statuses['skipped']:,} skipped.",
            self._json,
        )
        summarise(protection, self._json)
        return SOME_SKIPPED if statuses["skipped"] else DONE


COMMANDS = [enroll, reenroll]

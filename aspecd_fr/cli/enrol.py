"""`enroll` and `reenroll`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    from aspecd_fr.gallery.gallery import Gallery
    from aspecd_fr.protection.module_set import ModuleSet


@command(
    "enroll",
    "add people to a gallery, which is made if need be; with --key, a new gallery is sealed",
    GALLERY,
    PHOTOS,
    *shared("person face manifest templates labels suppress encoding"),
    argument("--expires", metavar="DATE", help="the last day on which they are named, or never"),
    argument("--replace", action="store_true", help="in place of each person's earlier photos"),
    argument("--again", action="store_true", help="enrol people who were forgotten"),
    *MODELS,
    *shared("balance"),
    argument("--ray", metavar="ADDRESS", help="embed the photos on this Ray cluster"),
)
def enroll(args: Namespace) -> int:
    from aspecd_fr.gallery.consent import asked_profile, last_day

    exactly_one(photos=args.photos, manifest=args.manifest, templates=args.templates)
    if args.ray or args.person if args.templates else args.labels:
        raise InputError("--labels goes with --templates, and --person and --ray go with photos")
    modules, is_new = _modules(args, needs_faces=not (args.templates or args.ray))
    check = partial(asked_profile, modules)
    if args.suppress is not None:
        check(args.suppress)
    last_day(args.expires)
    options = {"replace": args.replace, "again": args.again, "balance": args.balance}

    if args.templates:
        options |= _stored_templates(args, modules, is_new)
        with aspecd_fr.Gallery(args.gallery, **model_options(args)) as gallery:
            gallery.enroll_templates(report=(report := _Reporter(args)), **options)
            return report.finish(gallery, is_new)

    entries, refused = photo_entries(args, check, modules)
    # Whoever is named alone is meant, and does not come from a list that was not kept up.
    if args.person or (len(args.photos) == 1 and Path(args.photos[0]).is_file()):
        options["again"] = True
    if args.ray:
        require_extra("ray", "ray", "nacl", "psutil")
        from aspecd_fr.cluster.embedding import on_ray

        options["analyse"] = on_ray(args.ray, modules, args.pack, args.device)
    with aspecd_fr.Gallery(args.gallery, **model_options(args)) as gallery:
        gallery.enroll_many(entries, report=(report := _Reporter(args, refused)), **options)
        return report.finish(gallery, is_new)


@command(
    "reenroll",
    "enrol a gallery's people into a new one, with newer modules and the same consent",
    argument("old", help="the gallery that says who is enrolled, and with what consent"),
    argument("gallery", metavar="new", help="the gallery to make"),
    PHOTOS,
    *shared("manifest encoding"),
    *MODELS,
    *shared("balance"),
    argument("--old-key", metavar="FILE", help="the old gallery's key, if it is not the new one's"),
)
def reenroll(args: Namespace) -> int:
    exactly_one(photos=args.photos, manifest=args.manifest)
    with aspecd_fr.Gallery(args.old, create=False) as old:
        facts = old.info()
    # Unless another is named, the new gallery keeps the old one's key and its level of privacy.
    old_key, args.key = (
        args.old_key or (args.key if facts["keyed"] else None),
        args.key or args.old_key,
    )
    with aspecd_fr.Gallery(args.old, key=old_key, create=False) as old:
        if facts["keyed"]:
            old.search_templates([])  # refuses without the key, before a new gallery is made
        modules, is_new = _modules(args, needs_faces=True)
        entries, refused = photo_entries(args, modules=modules)
        if is_new and facts["privacy"] != "standard":
            args.privacy = args.privacy or facts["privacy"]
        with aspecd_fr.Gallery(args.gallery, **model_options(args)) as new:
            report = _Reporter(args, refused)
            new.reenroll(old, entries, balance=args.balance, report=report)
            code = report.finish(new, is_new)
    summarise("Once the new gallery is in use, destroy the old one and its backups.", args.json)
    return code


def _modules(args: Namespace, needs_faces: bool) -> tuple["ModuleSet", bool]:
    """The gallery's modules, and whether it is new: bad input must not leave an empty one."""
    try:
        with aspecd_fr.Gallery(args.gallery, create=False, **model_options(args)) as gallery:
            return gallery.modules, False
    except MissingGalleryError:
        return modules_to_come(args, needs_faces), True


def _stored_templates(args: Namespace, modules: "ModuleSet", is_new: bool) -> dict[str, Any]:
    """The arguments of `enroll_templates`. Names come from --labels, or from the store itself."""
    from aspecd_fr.gallery.consent import asked_profile
    from aspecd_fr.gallery.requests import checked_templates
    from aspecd_fr.protection.keys import find_key, is_new_key
    from aspecd_fr.readers.app_stores import named_templates, store_rows

    if args.labels:
        rows = store_rows(args.templates, modules.length)
        table = read_table(args.labels, ["person"], args.encoding)
        table.check_rows(len(rows))
        people, expires = table.people(), expiries(table, args.expires)
        asked = consents(table, args.suppress, partial(asked_profile, modules))
        terms = {"consents": asked, "expires": expires}
    else:
        people, rows, named_by = named_templates(args.templates, modules.length)
        terms = {"suppress": args.suppress, "expires": args.expires}
        say(f"Names are from {named_by}.")
    if is_new:
        checked_templates(rows, modules, None if is_new_key(args.key) else find_key(args.key))
    return {"people": people, "templates": rows} | terms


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
            about_folders = result.code == "mixed_people" and result.row is not None
            code = None if about_folders else result.code
            show(f"skipped {where}: {with_hint(result.reason, code)}")
        elif (result.reason or result.resembles) and result.person not in self._noted:
            self._noted.add(result.person)
            resembles = result.resembles and f"resembles {result.resembles}"
            show(f"{result.person}: {'; '.join(filter(None, (result.reason, resembles)))}")

    def finish(self, gallery: "Gallery", is_new: bool) -> int:
        statuses = self._statuses
        changes = "".join(f"{statuses[s]:,} {s}, " for s in ("tightened", "updated") if statuses[s])
        summarise(
            f"{'Made a new gallery. ' * is_new}Enrolled {count(statuses['enrolled'], self._kind)} "
            f"of {count(len(self._enrolled), 'person', 'people')}; "
            f"{changes}{statuses['unchanged']:,} unchanged, {statuses['skipped']:,} skipped.",
            self._json,
        )
        summarise(gallery.protection(), self._json)
        return SOME_SKIPPED if statuses["skipped"] else DONE


COMMANDS = [enroll, reenroll]

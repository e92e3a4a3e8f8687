"""Turning command-line arguments into the values that the library takes."""

import re
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aspecd_fr.cli.consent_columns import ConsentCheck, consents
from aspecd_fr.errors import InputError
from aspecd_fr.gallery.results import Enrolment, Entry
from aspecd_fr.names import person_name, printable
from aspecd_fr.progress import say
from aspecd_fr.readers.tables import Table, read_table

if TYPE_CHECKING:
    from aspecd_fr.protection.module_set import ModuleSet

# pandas writes 1.0 in a column with gaps, and a spreadsheet can write 1,00 or 1.0E+00.
_WHOLE_NUMBER = re.compile(r"\d{1,9}([.,]0*)?([eE]\+?0+)?")
_LIKE_EXPIRES = re.compile(r"expir(e[sd]?|y|ation)([ _-]?(date|on|at))?")


def model_options(args: Namespace) -> dict[str, Any]:
    names = "method", "modules", "privacy", "key", "pack", "device"
    return {name: getattr(args, name) for name in names}


def modules_to_come(args: Namespace, needs_faces: bool) -> "ModuleSet":
    """Load a new gallery's modules first, so that a bad pack leaves no empty gallery behind."""
    from aspecd_fr.gallery.opening import new_modules

    modules = new_modules(args.method, args.modules, args.privacy, args.key, args.pack)
    if needs_faces:
        from aspecd_fr.faces.engine import load_engine_of

        load_engine_of(modules.recogniser, args.pack, args.device, "the modules are")
    return modules


def exactly_one(**given: object) -> None:
    if sum(map(bool, given.values())) != 1:
        names = [name if name == "photos" else f"--{name}" for name in given]
        raise InputError(f"give {', '.join(names[:-1])} or {names[-1]}, and only one of them")


def photo_entries(
    args: Namespace, check: ConsentCheck | None = None, modules: "ModuleSet | None" = None
) -> tuple[list[Entry], list[Enrolment]]:
    """The photos to work on, and a skipped result for each whose person's name is invalid."""
    from aspecd_fr.faces.folders import filed_photos

    options = "person", "face", "suppress", "expires"
    person, face, suppress, expires = (getattr(args, name, None) for name in options)
    if person is not None:
        person_name(person)
    if args.manifest:
        if person:
            raise InputError("a manifest names its own people, so --person cannot go with it")
        table = read_table(args.manifest, ["person", "photo"], getattr(args, "encoding", None))
        people, photos = table.people(), table.paths("photo")
        faces, last_days = _faces(table, face), expiries(table, expires)
        asked = consents(table, suppress, check, used=("person", "photo", "face", "expires"))
        rows = zip(people, photos, asked, faces, last_days, strict=True)
        return [Entry(*row) for row in rows], []
    entries, refused = [], []
    filed = filed_photos(args.photos, person, partial(_show_strangers, args, modules))
    for name, photo in filed:
        try:
            entries.append(Entry(person_name(name), photo, suppress, face, expires))
        except InputError as error:
            refused.append(Enrolment(str(photo), None, name, "skipped", str(error), "bad_name"))
    folder = Path(args.photos[0])
    if not person and all(photo.parent == folder for _, photo in filed):
        say(
            f"Each photo in {printable(folder)} is taken as another person, named after its file. "
            "If they all show one person, use --person NAME."
        )
    return entries, refused


def _show_strangers(
    args: Namespace, modules: "ModuleSet | None", folders: list[list[Path]]
) -> bool:
    from aspecd_fr.faces.engine import load_engine, load_engine_of
    from aspecd_fr.faces.strangers import show_strangers

    if getattr(args, "ray", None):  # this machine may not have the models
        return False
    if modules is None:
        return show_strangers(folders, load_engine(args.pack, args.device))
    engine = load_engine_of(modules.recogniser, args.pack, args.device, "the modules are")
    return show_strangers(folders, engine)


def expiries(table: Table, default: str | None) -> list[str | None]:
    """Each row's own last day, or the default where its cell is empty."""
    from aspecd_fr.gallery.consent import last_day

    for name in table.columns if "expires" not in table.columns else ():
        if _LIKE_EXPIRES.fullmatch(name):  # ignoring it would keep people for ever
            raise InputError(f"{table.path} seems to have dates in '{name}'; name it 'expires'")
    cells = table.columns.get("expires", [""] * len(table))
    for cell in filter(None, dict.fromkeys(cells)):
        try:
            last_day(cell)
        except InputError as error:
            raise table.error(cells.index(cell), error) from None
    return [cell or default for cell in cells]


def _faces(table: Table, default: int | None) -> list[int | None]:
    cells = table.columns.get("face", [""] * len(table))
    for row, cell in enumerate(cells):
        if cell and not _WHOLE_NUMBER.fullmatch(cell):
            raise table.error(row, f"face must be a number, from 1 at the left, not {cell!r}")
    return [int(re.split("[.,eE]", cell)[0]) if cell else default for cell in cells]

"""The people of an audit: their raw templates, who is who, and their labels, given or guessed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.files import StrPath
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.names import ATTRIBUTES, Profile, label, person_name
from aspecd_fr.numeric.people import guess_people
from aspecd_fr.progress import say, track
from aspecd_fr.protection.checking import checked_rows
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.readers.tables import Table, read_table
from aspecd_fr.templates import Array, Protected
from aspecd_fr.training.labels import guessed_labels, label_cells, labels_of, unit_rows

_KNOWN_COLUMNS = *ATTRIBUTES, "race", "sex", "person", "photo", "source", "damage"
_MOST_NAMELESS = 15_000  # rows: finding who is who compares every pair


@dataclass(frozen=True)
class AuditInput:
    faces: LabelledTemplates
    offered: int  # templates or photos
    named: bool = True  # or else people were told apart by their likeness
    guessed: Profile = ()  # the attributes that are model-labelled
    skipped: int = 0  # photos that gave no template


def from_templates(
    raw: Array, table: Table | None, attributes: Profile, sets: Sequence[ModuleSet]
) -> AuditInput:
    """The table has a row a template. If it names nobody, people are told apart by likeness."""
    if isinstance(raw, Protected) or any(
        isinstance(checked_rows(raw, modules), Protected) for modules in sets
    ):
        raise InputError("these templates are already protected, and an audit needs raw ones")
    if table:
        table.check_rows(len(raw))
    named = table is not None and "person" in table.columns
    templates = unit_rows(raw if named else raw[:_MOST_NAMELESS])
    people = table.people() if table and named else guess_people(templates).astype(str)
    faces = _labelled(templates, np.array(people), table, np.arange(len(templates)), attributes)
    return AuditInput(faces, len(raw), named)


def from_photos(
    folder: StrPath,
    table: Table | None,
    attributes: Profile,
    sets: Sequence[ModuleSet],
    pack: StrPath | None,
    device: str,
) -> AuditInput:
    """People are filed as `enroll` takes them. The table has a row a person."""
    from aspecd_fr.faces.engine import Job, load_engine
    from aspecd_fr.faces.folders import filed_photos

    filed = filed_photos([folder])
    listed = {person: row for row, person in enumerate(table.people())} if table else {}
    engine = load_engine(pack, device)
    for modules in sets:
        modules.recogniser.require_among([engine.recogniser], "the modules are")
    analyses = engine.analyse(Job(photo) for _, photo in filed)
    people, templates = [], []
    for (name, photo), own in zip(track(filed, "embedding", unit="photos"), analyses, strict=True):
        try:
            if not own.faces:
                raise InputError(own.reason or "")
            people.append(person_name(name))
            templates.append(own.faces[0].template)
        except InputError as error:
            say(f"skipped {photo}: {error}")
    if not templates:
        raise InputError(f"no photo in {folder} gave a template")
    if table and not listed.keys() & people:
        raise InputError(f"{table.path} names none of the people in {folder}")
    rows = np.array([listed.get(person, -1) for person in people])
    faces = _labelled(unit_rows(np.array(templates)), np.array(people), table, rows, attributes)
    return AuditInput(faces, len(filed), skipped=len(filed) - len(faces))


def labels_table(path: StrPath, attributes: Profile, encoding: str | None) -> Table:
    """For templates, a table of labels may name nobody, as FairFace's own does."""
    for column in ("person", *attributes):
        with suppress(InputError):
            table = read_table(path, [column], encoding)
            break
    else:
        table = read_table(path, ["person"], encoding)  # for its error
    if not len(table):
        raise InputError(f"{path} has no rows")
    return table


def table_beside(
    path: StrPath, rows: int, attributes: Profile, encoding: str | None
) -> Table | None:
    """The table that `embed` wrote beside a file of templates, if it is there."""
    beside = Path(path).with_suffix(".csv")
    if not beside.is_file():
        return None
    try:
        table = labels_table(beside, attributes, encoding)
        table.check_rows(rows)
    except InputError as error:
        say(f"{beside} is not used: {error}")
        return None
    say(f"The people are those of {beside}")
    return table


def with_guessed_labels(
    given: AuditInput, attributes: Profile, classifier: Callable[[], ModuleSet]
) -> AuditInput:
    """Each of the attributes that has no labels gets those that the modules guess."""
    faces = given.faces
    if not (missing := tuple(name for name in attributes if name not in faces.labels)):
        return given
    modules = classifier()
    problem = f"there are no labels of {' or '.join(missing)}, and the modules cannot guess them"
    advice = f"give a table of labels with the column '{missing[0]}'"
    if faces.templates.shape[1] != modules.length:
        raise InputError(f"{problem} from another recogniser's templates; {advice}")
    checked_rows(faces.templates, modules)
    guesses = guessed_labels(faces.templates, faces.people, modules)
    if not set(missing) <= set(guesses):
        raise InputError(f"{problem}; {advice}")
    labels = {**faces.labels, **{name: guesses[name] for name in missing}}
    return replace(given, faces=replace(faces, labels=labels), guessed=missing)


def _labelled(
    templates: Array, people: Array, table: Table | None, rows: Array, attributes: Profile
) -> LabelledTemplates:
    """Each template takes the labels in its row of the table. Row -1 has none."""
    if table is None:
        return LabelledTemplates(templates, people, {}, np.full(len(people), ""))
    table.report_unused({*_KNOWN_COLUMNS, *attributes})
    labels = labels_of(table, [name for name in attributes if any(label_cells(table, name))])
    sources, damage = (
        np.array([*map(label, table.columns.get(name, [""] * len(table))), ""])[rows]
        for name in ("source", "damage")
    )
    labels = {name: np.append(column, "")[rows] for name, column in labels.items()}
    return LabelledTemplates(templates, people, labels, sources, damage)

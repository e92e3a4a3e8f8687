"""The people of an audit: their raw templates, who is who, and their labels, given or guessed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.names import Profile, person_name
from aspecd_fr.numeric.people import guess_people
from aspecd_fr.progress import say, track
from aspecd_fr.protection.checking import checked_rows
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.readers.tables import read_table
from aspecd_fr.readers.template_files import load_raw
from aspecd_fr.templates import Array, Matrix, Protected, check_templates
from aspecd_fr.training.labels import guessed_labels, read_labelled, unit_rows

_MOST_NAMELESS = 15_000  # rows: finding who is who compares every pair


@dataclass(frozen=True)
class Evidence:
    faces: LabelledTemplates
    offered: int  # templates or photos
    named: bool = True  # or else people were told apart by their likeness
    guessed: Profile = ()  # the attributes that are model-labelled
    skipped: int = 0  # photos that gave no template


@dataclass(frozen=True)
class Labelling:
    table: str | None
    encoding: str | None
    suppress: Profile
    guesser: Callable[[], ModuleSet]

    def read(self, templates: Array | None = None) -> LabelledTemplates:
        """A row of the table each. A column that is missing or empty is left to be guessed."""
        assert self.table
        table = read_table(self.table, ["person"], self.encoding)
        given = [name for name in self.suppress if any(table.columns.get(name, ()))]
        rows = np.ones((len(table), 1)) if templates is None else templates
        return read_labelled(rows, self.table, given, self.encoding)

    def completed(self, evidence: Evidence) -> Evidence:
        faces = evidence.faces
        if not (missing := [name for name in self.suppress if name not in faces.labels]):
            return evidence
        modules = self.guesser()
        check_templates(faces.templates, modules.length)
        guesses = guessed_labels(faces.templates, faces.people, modules)
        for name in set(missing) - set(guesses):
            raise InputError(f"the modules cannot guess {name}; give labels in a column '{name}'")
        guesses = {name: guesses[name] for name in missing} if faces.labels else guesses
        labelled = replace(faces, labels={**faces.labels, **guesses})
        return replace(evidence, faces=labelled, guessed=tuple(guesses))


def from_templates(path: str, labelling: Labelling, sets: Sequence[ModuleSet]) -> Evidence:
    raw = load_raw(path)
    for modules in sets:
        if isinstance(checked_rows(raw, modules), Protected):
            raise InputError(f"{path} is already protected; an audit needs raw templates")
    beside = Path(path).with_suffix(".csv")  # where `embed` writes its people
    if not labelling.table and _describes(beside, len(raw), labelling.encoding):
        say(f"The people are those of {beside}")
        labelling = replace(labelling, table=str(beside))
    if labelling.table:
        faces = labelling.read(raw).undamaged()
        return labelling.completed(Evidence(faces, len(raw)))
    templates = unit_rows(raw[:_MOST_NAMELESS])
    faces = _unlabelled(templates, guess_people(templates).astype(str))
    return labelling.completed(Evidence(faces, len(raw), named=False))


def from_photos(
    folder: str, labelling: Labelling, sets: Sequence[ModuleSet], pack: str | None, device: str
) -> Evidence:
    """People are filed as `enroll` takes them."""
    from aspecd_fr.faces.engine import Job, load_engine
    from aspecd_fr.faces.folders import filed_photos

    filed, listed = filed_photos([folder]), labelling.read() if labelling.table else None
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
    faces = _unlabelled(unit_rows(np.array(templates)), np.array(people))
    faces = _joined(faces, listed) if listed else faces
    return labelling.completed(Evidence(faces, len(filed), skipped=len(filed) - len(faces)))


def _describes(table: Path, rows: int, encoding: str | None) -> bool:
    try:
        return table.is_file() and len(read_table(table, ["person"], encoding)) == rows
    except InputError as error:
        say(f"{table} is not used: {error}")
        return False


def _unlabelled(templates: Matrix, people: Array) -> LabelledTemplates:
    return LabelledTemplates(templates, people, {}, np.full(len(people), ""))


def _joined(faces: LabelledTemplates, listed: LabelledTemplates) -> LabelledTemplates:
    """Each photo takes its person's labels. Whoever is not listed has none."""
    places = {person: row for row, person in enumerate(listed.people)}
    rows = [places.get(person, len(listed)) for person in faces.people]
    if min(rows) == len(listed):
        raise InputError("the table of labels names none of the people in the folder")
    labels = {name: np.append(column, "")[rows] for name, column in listed.labels.items()}
    return replace(faces, labels=labels, sources=np.append(listed.sources, "")[rows])

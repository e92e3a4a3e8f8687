"""Embed the public data sets, as their authors distribute them, for the other scripts here.

DATA gets templates/w600k_mbf/{train,more,dev,lfw}.{npy,csv}, and FairFace's aligned faces in
crops/. Modules are fitted to `train` and `more`, and never to `dev` or `lfw`.
"""

import argparse
import re
import sys
import zipfile
import zlib
from collections import Counter
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from aspecd_fr import Protector
from aspecd_fr.faces.engine import Job, load_engine
from aspecd_fr.numeric.people import guess_people
from aspecd_fr.progress import track
from aspecd_fr.readers.tables import read_table, write_table
from aspecd_fr.templates import unit
from aspecd_fr.training.labels import guessed_labels
from aspecd_fr.training.sources.source import YOUNG, class_of

AFAD_PHOTOS, CELEBA_PHOTOS_A_PERSON, LFW_PHOTOS_A_PERSON = 10_000, 3, 15


@dataclass
class Row:
    photo: Path
    person: str = ""  # blank if the data set names nobody
    gender: str = ""
    ethnicity: str = ""
    age: str = ""
    source: str = ""
    family: str = ""
    part: str = "more"


def bfw(folder):
    """ETHNICITY_GENDERs/PERSON/PHOTO.jpg. Every third person of a group is kept for measuring."""
    pattern = r"(asian|black|indian|white)_(female|male)s/(n\d+)/[^/]+\.jpg"
    # The download may hold the same photos twice, cropped and uncropped.
    found = sorted(
        {match[0]: (photo, match) for photo, match in _matching(folder, pattern)}.items()
    )
    for group in sorted({match.group(1, 2) for _, (_, match) in found}):
        own = [(photo, match[3]) for _, (photo, match) in found if match.group(1, 2) == group]
        measured = sorted({person for _, person in own})[::3]
        for photo, person in own:
            part = "dev" if person in measured else "train"
            yield Row(photo, f"bfw {person}", group[1], group[0], part=part)


def fairface(folder):
    """fairface_label_train.csv and fairface_label_val.csv, beside train/ and val/."""
    for name, part in (("train", "train"), ("val", "dev")):
        table = read_table(_only(folder, f"fairface_label_{name}.csv"), ["file", "race"])
        columns = (table.columns[column] for column in ("gender", "race", "age"))
        for photo, gender, race, age in zip(table.paths("file"), *columns, strict=True):
            classes = class_of("gender", gender), class_of("ethnicity", race), class_of("age", age)
            yield Row(photo, "", *classes, part=part)


def utkface(folder):
    """AGE_GENDER_RACE_DATE.jpg. A fifth of the photos are kept for measuring."""
    for photo, match in _matching(folder, r"(\d+)_([01])_([0-4])_\d+\.jpg(\.chip\.jpg)?"):
        gender = ("male", "female")[int(match[2])]
        ethnicity = ("white", "black", "asian", "indian", "")[int(match[3])]
        part = "train" if _drawn(photo) % 5 else "dev"
        yield Row(photo, "", gender, ethnicity, class_of("age", match[1]), part=part)


def afad(folder):
    """AGE/111/PHOTO.jpg for men, and AGE/112/PHOTO.jpg for women: a sample of those of 20 to 49."""
    found = _matching(folder, r"([234]\d)/11([12])/[^/]+\.jpg")
    for photo, match in sorted(found, key=lambda own: _drawn(own[0]))[:AFAD_PHOTOS]:
        gender = "male" if match[2] == "1" else "female"
        yield Row(photo, "", gender, "asian", class_of("age", match[1]))


def scut(folder):
    """Images/AF1.jpg: Asian or Caucasian, and female or male."""
    for photo, match in _matching(folder, r"Images/([AC])([FM])\d+\.jpg"):
        yield Row(photo, "", class_of("gender", match[2]), "asian" if match[1] == "A" else "white")


def celeba(folder):
    """img_align_celeba/000001.jpg, and identity_CelebA.txt."""
    photos = {match[1]: photo for photo, match in _matching(folder, r"img_align_celeba/(\d+\.jpg)")}
    lines = (line.split() for line in _only(folder, "identity_CelebA.txt").read_text().splitlines())
    rows = (Row(photos[name], f"celeba {person}") for name, person in lines if name in photos)
    return _first(rows, CELEBA_PHOTOS_A_PERSON)


def fiw(folder):
    """FIDs/F0001/MID1/PHOTO.jpg."""
    found = _matching(folder, r"((F\d+)/MID\d+)/[^/]+\.jpg")
    return _first((Row(photo, f"fiw {match[1]}", family=match[2]) for photo, match in found), 3)


def lfw(folder):
    """lfw/NAME/NAME_0001.jpg, and pairs.txt: the people of its first two folds."""
    pairs = _only(folder, "pairs.txt").read_text().splitlines()[1:1201]
    people = {word for line in pairs for word in line.split() if not word.isdigit()}
    found = _matching(folder, r"([^/]+)/\1_\d{4}\.jpg")
    rows = (Row(photo, match[1], part="lfw") for photo, match in found if match[1] in people)
    return _first(rows, LFW_PHOTOS_A_PERSON)


READERS = {read.__name__: read for read in (bfw, fairface, utkface, afad, scut, celeba, fiw, lfw)}


def embed(source, folder, keep_crop=None):
    """The rows whose photo shows a face, complete with people and labels, and their templates."""
    rows = [replace(row, source=source) for row in READERS[source](Path(folder))]
    jobs = (Job(row.photo, alter=keep_crop and partial(keep_crop, row)) for row in rows)
    found = zip(track(rows, source, unit="photos"), load_engine().analyse(jobs), strict=True)
    usable = [(row, analysis.faces[0].template) for row, analysis in found if analysis.faces]
    if not usable:
        sys.exit(f"{folder} holds no photo of {source}, which has {READERS[source].__doc__}")
    print(f"{source}: {len(usable):,} of {len(rows):,} photos show a usable face", file=sys.stderr)
    rows, templates = [row for row, _ in usable], np.array([template for _, template in usable])
    if not rows[0].person:
        _name_by_likeness(rows, unit(templates))
    if source in ("celeba", "fiw"):  # their labels are model-labelled
        people = np.array([row.person for row in rows])
        guesses = guessed_labels(unit(templates), people, Protector().modules)
        for row, *labels in zip(rows, guesses["gender"], guesses["ethnicity"], strict=True):
            row.gender, row.ethnicity = labels
    return rows, templates


def write(data, folders):
    (data / "crops").mkdir(parents=True, exist_ok=True)
    rows, templates, crops = [], [], {}

    def keep_crop(row, crop):
        crops[row.photo] = cv2.imencode(".webp", crop, [cv2.IMWRITE_WEBP_QUALITY, 90])[1].tobytes()
        return crop

    for source, folder in folders.items():
        own = embed(source, folder, keep_crop if source == "fairface" else None)
        rows, templates = rows + own[0], templates + list(own[1])
    _write_crops(data / "crops", [row for row in rows if row.part == "train"], crops)
    columns = [field.name for field in fields(Row)][1:-1]
    for part in {row.part for row in rows}:
        # Children are fitted to from their crops, as populations of their own.
        chosen = [n for n, row in enumerate(rows) if row.part == part and row.age not in YOUNG]
        stem = data / "templates/w600k_mbf" / part
        write_table(f"{stem}.csv", columns, (astuple(rows[n])[1:-1] for n in chosen))
        np.save(f"{stem}.npy", np.array([templates[n] for n in chosen], np.float16))


def _write_crops(folder, rows, crops):
    table = []
    with zipfile.ZipFile(folder / "train.zip", "w") as archive:
        for number, row in enumerate(row for row in rows if row.photo in crops):
            archive.writestr(f"{number}.webp", crops[row.photo])
            table.append(["train.zip", f"{number}.webp", *astuple(row)[1:5]])
    header = ["archive", "file", "person", "gender", "ethnicity", "age"]
    write_table(folder / "train.csv", header, table)


def _name_by_likeness(rows, templates):
    """A person's photos all go where the first does, so that nobody is fitted to and measured."""
    parts = {}
    for young in (False, True):  # by adults' standards, children look alike
        chosen = [number for number, row in enumerate(rows) if (row.age in YOUNG) == young]
        for number, person in zip(
            chosen, guess_people(templates[chosen]) if chosen else (), strict=True
        ):
            row = rows[number]
            row.person = f"{row.source} {'child ' * young}{person}"
            row.part = parts.setdefault(row.person, row.part)


def _matching(folder, pattern):
    """The photos whose path ends in the pattern, wherever the download has put them."""
    photos = (path for path in sorted(folder.rglob("*.jpg")) if not path.name.startswith("."))
    ending = re.compile(f"(?<=/){pattern}$")
    return [
        (photo, match) for photo in photos if (match := ending.search(photo.absolute().as_posix()))
    ]


def _only(folder, name):
    return next(folder.rglob(name), None) or sys.exit(f"there is no {name} in {folder}")


def _drawn(photo):
    """A number that looks random, and is the same on every machine."""
    return zlib.crc32(photo.name.encode())


def _first(rows, count):
    seen = Counter()
    for row in rows:
        seen[row.person] += 1
        if seen[row.person] <= count:
            yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    for name, read in READERS.items():
        parser.add_argument(f"--{name}", metavar="DIR", type=Path, help=read.__doc__)
    given = vars(parser.parse_args())
    write(given.pop("data"), {name: folder for name, folder in given.items() if folder})

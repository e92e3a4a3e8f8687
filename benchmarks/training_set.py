"""Write the templates that the shipped modules are fitted to. Usage: training_set.py DATA OUT

DATA has templates/w600k_mbf/{train,more}.{npy,csv}, and FairFace's aligned faces in crops/. OUT.npy
and OUT.csv hold those templates, FairFace's children, and spoilt copies of its adults. That is the
table which `aspecd-fr train --dataset fairface --photos DIR` builds in memory from photos.
"""

import csv
import sys
import zipfile
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from aspecd_fr.faces.engine import load_engine
from aspecd_fr.readers.tables import write_table
from aspecd_fr.training.sources.fairface import fairface_sample
from aspecd_fr.training.spoiling import KINDS, dealt, spoil

COLUMNS = ["person", "gender", "ethnicity", "age", "source", "damage"]
data, out = map(Path, sys.argv[1:])


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@cache
def archive(name):
    return zipfile.ZipFile(data / "crops" / name)


def crop(row):
    content = np.frombuffer(archive(row["archive"]).read(row["file"]), np.uint8)
    return cv2.imdecode(content, cv2.IMREAD_COLOR)


embed, rows, templates, by_person = load_engine().embed, [], [], {}
for name in ("train", "more"):
    rows += rows_of(data / f"templates/w600k_mbf/{name}.csv")
    templates += list(np.load(data / f"templates/w600k_mbf/{name}.npy"))
for row in rows_of(data / "crops/train.csv"):
    sample = fairface_sample(b"", row["gender"], row["ethnicity"], row["age"])
    if sample.population == "fairface":  # an adult, whose template is there already
        by_person[row["person"]] = row
    else:
        rows.append(row | {**sample.labels, "source": sample.population})
        templates += embed([crop(row)])
adults = list(by_person.values())
for number, kind in dealt(len(adults), KINDS):
    rows.append({"person": adults[number]["person"], "source": "fairface", "damage": str(kind)})
    templates += embed([spoil(crop(adults[number]), kind)])
np.save(f"{out}.npy", np.array(templates, np.float16))
write_table(f"{out}.csv", COLUMNS, ([row.get(name, "") for name in COLUMNS] for row in rows))

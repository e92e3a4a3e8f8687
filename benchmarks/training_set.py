"""Write the templates that the shipped modules are fitted to. Usage: training_set.py DATA OUT

DATA has templates/w600k_mbf/train.{npy,csv}, and FairFace's aligned faces in crops/. OUT.npy and
OUT.csv are those templates, with FairFace's children and its adults spoilt.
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
from aspecd_fr.training.spoiling import KINDS, dealt, spoil

COLUMNS = ["person", "gender", "ethnicity", "age", "source", "damage"]
SOURCES = {"0-2": "fairface babies", "3-9": "fairface children", "10-19": "fairface children"}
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


embed, crops = load_engine().embed, rows_of(data / "crops/train.csv")
rows = rows_of(data / "templates/w600k_mbf/train.csv")
templates = list(np.load(data / "templates/w600k_mbf/train.npy"))
for row in crops:
    if row["age"] in SOURCES:
        rows.append(row | {"age": "under 30", "source": SOURCES[row["age"]]})
        templates += embed([crop(row)])
adults = list({row["person"]: row for row in crops if row["age"] not in SOURCES}.values())
for number, kind in dealt(len(adults), KINDS):
    rows.append({"person": adults[number]["person"], "source": "fairface", "damage": str(kind)})
    templates += embed([spoil(crop(adults[number]), kind)])
np.save(f"{out}.npy", np.array(templates, np.float16))
write_table(f"{out}.csv", COLUMNS, ([row.get(name, "") for name in COLUMNS] for row in rows))

"""Templates of FairFace's `dev` children, to measure on. Usage: children.py DATA OUT"""

import csv
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np

from aspecd_fr.faces.engine import load_engine
from aspecd_fr.readers.tables import write_table

data, out = map(Path, sys.argv[1:])
with (data / "crops/dev.csv").open() as file, zipfile.ZipFile(data / "crops/dev.zip") as archive:
    rows = [row for row in csv.DictReader(file) if row["age"] in ("0-2", "3-9", "10-19")]
    crops = [cv2.imdecode(np.frombuffer(archive.read(row["file"]), "u1"), 1) for row in rows]
np.save(f"{out}.npy", np.array(load_engine().embed(crops)))
columns = ["person", "gender", "ethnicity", "age"]
write_table(f"{out}.csv", [*columns, "source"], ([*map(r.get, columns), "children"] for r in rows))

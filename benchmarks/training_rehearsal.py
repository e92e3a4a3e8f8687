"""Rehearse `train` whole for a second recogniser, SFace. Usage: training_rehearsal.py CROPS WORK

CROPS holds FairFace's aligned faces in zip files, with train.csv and dev.csv (archive, file,
person, gender, ethnicity, age). Most of `train` becomes FairFace's parquet files, and the rest a
folder with no labels. The real command runs on both, without torch. The audit then attacks the
adults of `dev` at each level. A second run resumes from the checkpoints in WORK.
"""

import csv
import os
import resource
import subprocess
import sys
import time
import zipfile
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from common import COMMAND

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from training_support import AGES, RACES, WITHOUT_TORCH, parquet, sface_model

from aspecd_fr.faces.engine import load_engine
from aspecd_fr.protection.training_advice import FACES, training_seconds
from aspecd_fr.readers.tables import write_table
from aspecd_fr.training.sources.checkpoints import embedded
from aspecd_fr.training.sources.fairface import fairface_sample
from aspecd_fr.training.sources.source import class_of

IN_PARQUET, ROWS_A_FILE = 27_000, 9_000
RACE_OF = {class_of("ethnicity", race): race for race in RACES}
crops, work = map(Path, sys.argv[1:3])
os.environ["ASPECD_FR_HOME"] = str(work / "home")


def rows_of(split):
    with (crops / f"{split}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@cache
def archive(name):
    return zipfile.ZipFile(crops / name)


def photo(row):
    """With a margin around the face, as FairFace's wide photos have."""
    content = np.frombuffer(archive(row["archive"]).read(row["file"]), np.uint8)
    crop = cv2.imdecode(content, cv2.IMREAD_COLOR)
    framed = cv2.copyMakeBorder(crop, 56, 56, 56, 56, cv2.BORDER_CONSTANT)
    return cv2.imencode(".jpg", framed)[1].tobytes()


def write_sources():
    rows = rows_of("train")
    for name in ("fairface", "more-faces"):
        (work / name).mkdir(parents=True, exist_ok=True)
    for start in range(0, IN_PARQUET, ROWS_A_FILE):
        records = [
            (
                photo(row),
                row["age"].replace("70+", AGES[-1]),
                row["gender"].title(),
                RACE_OF[row["ethnicity"]],
            )
            for row in rows[start : start + ROWS_A_FILE]
        ]
        (work / "fairface" / f"train-{start:05}.parquet").write_bytes(parquet(records))
    for number, row in enumerate(rows[IN_PARQUET:]):
        (work / "more-faces" / f"{number:05}.jpg").write_bytes(photo(row))


def write_dev(engine):
    rows = rows_of("dev")
    samples = [fairface_sample(photo(r), r["gender"], r["ethnicity"], r["age"]) for r in rows]
    templates = embedded([sample.photo for sample in samples], engine, lambda _: None)
    kept = [
        n for n, own in enumerate(samples) if own.population == "fairface" and templates[n].any()
    ]
    np.save(work / "dev.npy", templates[kept])
    lines = ([rows[n]["person"], *samples[n].labels.values()] for n in kept)
    write_table(work / "dev.csv", ["person", *samples[0].labels], lines)


def main():
    model = sface_model(work / "model")
    write_sources()
    sources = "--dataset", work / "fairface", "--photos", work / "more-faces"
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, "train", "--pack", model, *sources], check=True
    )
    seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    engine = load_engine(model)
    print(
        f"train took {seconds:.0f} s ({used.ru_utime + used.ru_stime:.0f} s of CPU) and "
        f"{used.ru_maxrss / 1024:.0f} MB. For all {FACES:,} faces of FairFace, the refusal "
        f"estimates {training_seconds(engine.recogniser, str(model)):.0f} s."
    )
    write_dev(engine)
    audit = "audit", work / "dev.npy", "--labels", work / "dev.csv", "--pack", model
    subprocess.run([*COMMAND, *audit, "--out", work / "audit"], check=True)


if __name__ == "__main__":
    main()

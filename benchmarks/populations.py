"""Modules for the trials on new populations and on guessed labels.

Usage: populations.py TEMPLATES OUT [left-out SOURCE | guessed]
TEMPLATES has w600k_mbf/ and dlib/, each with train.npy and train.csv.

left-out: OUT/without-SOURCE is fitted without that source, and OUT/adapted-SOURCE is then adapted,
          with no labels, to at most 3,000 of its people.
guessed:  OUT/dlib-guessed is fitted to dlib's templates, with the labels that OUT/labeller gives to
          w600k_mbf's of the same photos. The labeller is fitted to FairFace, which dlib's lack.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from aspecd_fr import FitOptions
from aspecd_fr.packs import Recogniser
from aspecd_fr.training.job import save_modules
from aspecd_fr.training.labels import model_labelled, read_labelled
from aspecd_fr.training.train import train, train_by_adapting

BOTH = ["ethnicity", "gender"]


def load(recogniser):
    folder = Path(sys.argv[1], recogniser)
    return read_labelled(np.load(folder / "train.npy"), folder / "train.csv", BOTH)


def save(training, name):
    save_modules(training.modules, str(Path(sys.argv[2], name)))
    return training.modules


def fit(faces, name, recogniser="w600k_mbf"):
    return save(train(faces, BOTH, "transport", Recogniser.named(recogniser), FitOptions()), name)


faces = load("w600k_mbf")
if sys.argv[3] == "left-out":
    source = sys.argv[4]
    base = fit(faces.take(faces.sources != source), f"without-{source}")
    people = np.random.default_rng(0).permutation(np.unique(faces.people[faces.sources == source]))
    own = faces.templates[np.isin(faces.people, people[:3000])]
    save(train_by_adapting(model_labelled(own, base), base, 0), f"adapted-{source}")
else:
    labeller, dlib = fit(faces.take(faces.sources == "fairface"), "labeller"), load("dlib")
    guessed = model_labelled(faces.templates[: len(dlib)], labeller)
    fit(replace(guessed, templates=dlib.templates), "dlib-guessed", "dlib")

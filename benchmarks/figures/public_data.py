"""Reading what datasets.py wrote, and printing tables of figures."""

import argparse
from functools import cache
from pathlib import Path

import numpy as np

from aspecd_fr import Protector
from aspecd_fr.audit.population import sample
from aspecd_fr.audit.recognition import error_rates
from aspecd_fr.templates import unit
from aspecd_fr.training.labels import read_labelled

ATTRIBUTES = "gender", "ethnicity"
TITLES = {
    "afad": "AFAD",
    "scut": "SCUT-FBP5500",
    "celeba": "CelebA",
    "fiw": "FIW",
    "fairface": "FairFace",
    "utkface": "UTKFace",
    "bfw": "BFW",
}
LEFT_OUT = "afad", "scut", "celeba", "fiw"


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", metavar="DATA", type=Path, help="what datasets.py wrote")
    parser.add_argument(
        "modules",
        metavar="MODULES",
        type=Path,
        help="holds all/, fitted to every source, and for each source SOURCE/, fitted without it",
    )
    return parser


@cache
def load(data, part):
    stem = data / "templates/w600k_mbf" / part
    return read_labelled(np.load(f"{stem}.npy"), f"{stem}.csv", [])


def one_each(faces, source, seed=0):
    """The rows of one photo of each of the source's people, in random order."""
    rows = np.flatnonzero(faces.sources == source)
    firsts = rows[np.unique(faces.people[rows], return_index=True)[1]]
    return np.random.default_rng(seed).permutation(firsts)


def population(data, source):
    """One photo each of up to 4,000 people. BFW has only 200 to measure, so all photos are used."""
    faces = load(data, "more" if source in LEFT_OUT else "dev")
    rows = np.flatnonzero(faces.sources == source) if source == "bfw" else one_each(faces, source)
    return sample(faces, rows, source, 0)


def protector(modules, without, privacy="standard", suppress=None):
    return Protector(suppress, modules=modules / without, method="transport", privacy=privacy)


def lfw_misses(data, protect):
    """Genuine pairs of clear photos that are missed at 1 false match in 10,000."""
    faces = load(data, "lfw")
    return error_rates(unit(protect(faces.templates)), faces.people)["fnmr@1e-4"]


def with_range(figure, form=".2f"):
    return f"{figure.value:{form}} ({figure:{form}})"


def print_table(title, header, rows):
    """In Markdown, as docs/results.md has it."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)

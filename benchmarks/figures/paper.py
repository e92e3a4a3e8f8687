"""The tables of the ASPECD paper (Rot, Terhörst, Peer and Štruc), on BFW.

The methods are fitted to two thirds of BFW's people and measured on the others, in four folds,
against the paper's three attackers. This takes torch, scikit-learn and plugins/baselines.
"""

import argparse
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
from datasets import embed
from public_data import ATTRIBUTES, load, print_table
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from aspecd_fr import FitOptions, LabelledTemplates
from aspecd_fr.audit.leakage import macro_auc
from aspecd_fr.audit.population import FOLDS, sample
from aspecd_fr.audit.recognition import error_rates
from aspecd_fr.methods.registry import find_method
from aspecd_fr.templates import unit

ERRORS = {"eer": "EER", "fnmr@1e-2": "FNMR at 1%", "fnmr@1e-3": "FNMR at 0.1%"}
MEASURES = ERRORS | {name: f"AUC {name}" for name in ATTRIBUTES}
KNOWN_PHOTOS = 10  # of each person whom an attacker learns from
MULTI_IVE_STRENGTHS = 0.25, 0.5, 1, 1.5, 2, 3, 4


def read_bfw(folder):
    """The people to fit to, and those to measure."""
    if (folder / "templates").is_dir():
        parts = load(folder, "train"), load(folder, "dev")
        return [faces.take(faces.sources == "bfw") for faces in parts]
    rows, templates = embed("bfw", folder)
    columns = {name: np.array([vars(row)[name] for row in rows]) for name in vars(rows[0])}
    labels = {name: columns[name] for name in ATTRIBUTES}
    faces = LabelledTemplates(unit(templates), columns["person"], labels, columns["source"])
    return [faces.take(columns["part"] == part) for part in ("train", "dev")]


def attack(known, members, targets):
    """The scores of a support vector machine, a neural network and logistic regression."""
    scaler, classes = StandardScaler().fit(known), members.argmax(axis=1)
    known, targets = scaler.transform(known), scaler.transform(targets)
    network = MLPClassifier((128,), alpha=0.1, max_iter=15, random_state=0)
    margins = SVC().fit(known, classes).decision_function(targets)
    return [
        np.c_[-margins, margins] if margins.ndim == 1 else margins,
        network.fit(known, classes).predict_proba(targets),
        LogisticRegression(C=0.01).fit(known, classes).predict_proba(targets),
    ]


def measure(people, protect):
    """Each measure, as a value a fold. An AUC is that of the best attacker, by equation 5."""
    templates, folds = unit(protect(people.raw)), []
    for held in (people.folds == fold for fold in range(FOLDS)):
        rates = error_rates(templates[held], people.people[held])
        folds.append({name: rates[name].value for name in ERRORS})
        known = ~held & (people.photo_numbers < KNOWN_PHOTOS)
        for name, members in people.labels.items():
            scores = attack(templates[known], members[known], templates[held])
            folds[-1][name] = [macro_auc(members[held], own) for own in scores]
    found = {name: np.array([fold[name] for fold in folds]) for name in MEASURES}
    return found | {name: found[name][:, found[name].mean(axis=0).argmax()] for name in ATTRIBUTES}


def at(points, name, value):
    """Between the two strengths that lie around the value. None if no strength reaches it."""
    for near, far in pairwise(points):
        start, end = near[name].mean(), far[name].mean()
        if min(start, end) <= value <= max(start, end):
            share = (value - start) / (end - start or np.inf)
            return {key: near[key] + share * (far[key] - near[key]) for key in near}
    return None


def main(folder):
    warnings.simplefilter("ignore", ConvergenceWarning)  # stopping early is their regulariser
    fitting, measured = read_bfw(folder)
    people = sample(measured, np.arange(len(measured)), "bfw", 0)
    methods = {name: find_method(name) for name in ("aspecd", "pfrnet", "ive", "csn", "multi-ive")}
    raw = measure(people, np.asarray)

    def fitted(name, *suppress, strength=1.0):
        return measure(people, methods[name].fit(fitting, suppress, FitOptions(strength=strength)))

    def row(title, found):
        if found is None:
            return [title, "not reached", *[""] * (len(MEASURES) + 1)]
        before, after = ([own[name].mean() for name in ATTRIBUTES] for own in (raw, found))
        rates = np.subtract(before, after) / np.subtract(before, 0.5)
        figures = (f"{found[name].mean():.3f} ± {found[name].std():.3f}" for name in MEASURES)
        return [title, *figures, *(f"{rate:.2f}" for rate in rates)]

    header = ["", *MEASURES.values(), *(f"SR {name}" for name in ATTRIBUTES)]
    print_table("Tables II, III, XIII and XIV: raw templates", header, [row("raw", raw)])
    rows = (
        row(f"`{name}`, {attribute}", fitted(name, attribute))
        for attribute in ATTRIBUTES
        for name in ("aspecd", "pfrnet", "ive", "csn")
        if (name, attribute) != ("pfrnet", "ethnicity")  # it takes two classes only
    )
    print_table("Tables IV and IX to XII: one attribute", header, rows)
    both = fitted("aspecd", "ethnicity", "gender")
    rows = [row("ethnicity first", both), row("gender first", fitted("aspecd", *ATTRIBUTES))]
    print_table("Table V: the order of the modules", header, rows)
    rival = [raw, *(fitted("multi-ive", *ATTRIBUTES, strength=s) for s in MULTI_IVE_STRENGTHS)]
    rows = [
        row(f"`multi-ive`, at its {MEASURES[name]}", at(rival, name, both[name].mean()))
        for name in ("eer", *ATTRIBUTES)
    ]
    print_table("Tables VI to VIII: matched points", header, [row("`aspecd`", both), *rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="BFW, unpacked; or the DATA of datasets.py")
    main(parser.parse_args().folder)

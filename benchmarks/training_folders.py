"""What a further folder of portraits gains. Usage: training_folders.py TEMPLATES [SIZE...]

TEMPLATES has w600k_mbf's {train,more}.{npy,csv}. Each fit is to FairFace and to so many people of
SCUT-FBP5500, labelled by the fit to FairFace alone. Each column is the best attacker's AUC for
gender, at standard privacy. The attacker learns from 1,500 other people of the same data set.
Against the folder's own people, it has the labels of three quarters of them.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from aspecd_fr.audit.attackers import trained_attacks
from aspecd_fr.audit.leakage import macro_auc
from aspecd_fr.methods.contract import FitOptions
from aspecd_fr.methods.transport import Transport
from aspecd_fr.names import DEFAULT_SUPPRESS
from aspecd_fr.templates import unit
from aspecd_fr.training.labels import read_labelled
from aspecd_fr.training.sources.embedding import joined

LEARNT_FROM, UNSEEN = 1500, 600
folder, sizes = Path(sys.argv[1]), list(map(int, sys.argv[2:])) or [500, 1000, 3000]
faces = joined(
    [
        read_labelled(np.load(folder / f"{n}.npy"), folder / f"{n}.csv", [])
        for n in ("train", "more")
    ]
)


def people_of(source):
    """One template of each, in a random order."""
    own = faces.take(faces.sources == source)
    first = np.unique(own.people, return_index=True)[1]
    return own.take(np.random.default_rng(0).permutation(first))


def auc(protect, known, targets):
    members = [np.eye(2, dtype=np.float32)[own.labelled("gender")[1]] for own in (known, targets)]
    seen, hidden = (unit(protect(own.templates)) for own in (known, targets))
    scores = trained_attacks(seen, {"gender": members[0]}, hidden, protect).values()
    return max(0.5 + abs(macro_auc(members[1], own) - 0.5) for own in scores)


def report(name, protect, added):
    known = scut.take(np.arange(LEARNT_FROM))
    aucs = [
        auc(protect, known, scut.take(np.arange(LEARNT_FROM, LEARNT_FROM + UNSEEN))),
        auc(protect, afad.take(np.arange(LEARNT_FROM)), afad.take(np.arange(LEARNT_FROM, 4000))),
    ]
    if added:
        told = np.arange(len(added)) % 4 > 0
        aucs += [auc(own, added.take(told), added.take(~told)) for own in (protect, alone)]
    print(f"| {name} |", " | ".join(f"{own:.2f}" for own in aucs), "|", flush=True)


scut, afad = people_of("scut"), people_of("afad")
fairface = faces.take(np.char.startswith(faces.sources, "fairface"))
print(
    "| fitted to | other people of SCUT | AFAD | the folder's own people | had they been left out |"
)
report("raw templates", lambda templates: templates, None)
alone = Transport().fit(fairface, DEFAULT_SUPPRESS, FitOptions())
report("FairFace", alone, None)
for size in sizes:
    added = scut.take(LEARNT_FROM + UNSEEN + np.arange(size))
    posteriors = alone.guessing(added.templates)[1]
    guesses = {n: np.array(own)[posteriors[n].argmax(axis=1)] for n, own in alone.classes.items()}
    both = joined([fairface, replace(added, labels=guesses)])
    report(f"and {size:,}", Transport().fit(both, DEFAULT_SUPPRESS, FitOptions()), added)

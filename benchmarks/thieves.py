"""What a thief reads of gender from an app's store under a key, and from the people of a fit."""

import tempfile
from pathlib import Path

import numpy as np
from figures.public_data import load, one_each, parser_for, print_table, protector
from scipy.linalg import orthogonal_procrustes

from aspecd_fr import FitOptions, Protector, keygen
from aspecd_fr.audit.attackers import trained_attacks
from aspecd_fr.audit.leakage import Trials
from aspecd_fr.methods.registry import find_method
from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.templates import unit

LABELLED = 3000  # faces of the thief's own
STORED, PAIRS = 4000, (20, 100, 250)
FITS = 1500, 10_000


def genders(faces):
    return (faces.labels["gender"][:, None] == ["female", "male"]).astype(np.float32)


def best_auc(known, known_labels, targets, labels):
    trials = Trials()
    trials.add("", trained_attacks(known, {"gender": known_labels}, targets), {"gender": labels})
    return f"{max(trials.means('gender', '').values()):.2f}"


def insider(store, labels):
    cut = 3 * len(store) // 4
    return best_auc(store[:cut], labels[:cut], store[cut:], labels[cut:])


def by_covariance(store, own):
    """Lay the store's principal axes on the thief's own, with the signs that skews suggest."""
    sides = []
    for rows in (store, own):
        variances, axes = principal_axes(rows.T @ rows / len(rows))
        used = variances > 1e-3 * variances.mean()
        values = rows @ axes[:, used] / np.sqrt(variances[used])
        sides.append(axes[:, used] * np.sign(np.mean(values**3 + 3 * values, axis=0)))
    length = min(side.shape[1] for side in sides)
    return sides[0][:, :length] @ sides[1][:, :length].T


def key(data, modules):
    """CelebA's people, under modules that have never seen them."""
    faces = load(data, "more").take(one_each(load(data, "more"), "celeba"))
    plain, labels = protector(modules, "celeba"), genders(faces)
    with tempfile.TemporaryDirectory() as work:
        keygen(Path(work, "key"))
        keyed = Protector(modules=plain.modules, key=Path(work, "key"))
    keyless, store = np.asarray(plain(faces.templates)), np.asarray(keyed(faces.templates[:STORED]))
    own, rest = slice(-LABELLED, None), slice(max(PAIRS), STORED)
    undone = {
        "labelled faces of their own": store,
        "those, and lines up the store's covariance with theirs": store
        @ by_covariance(store, keyless[own]),
    }
    for count in PAIRS:
        turn = orthogonal_procrustes(store[:count], keyless[:count])[0]
        undone[f"those, and the photos of {count} stored templates"] = store @ turn
    undone["those, and the key"] = keyless
    rows = [
        [title, best_auc(keyless[own], labels[own], guess[rest], labels[rest])]
        for title, guess in undone.items()
    ]
    rows.append(["the labels of three quarters of the people", insider(store, labels[:STORED])])
    print_table("An app's store under a key", ["the thief has the store, and", "AUC"], rows)


def fit(data):
    """FairFace's people, under modules that were fitted to some of them and to nobody else."""
    faces = load(data, "train").take(one_each(load(data, "train"), "fairface"))
    labels, own, rows = genders(faces), slice(-LABELLED, None), []
    for size in FITS:
        module = find_method("transport").fit(faces.take(np.arange(size)), ["gender"], FitOptions())
        protected, inside = unit(module(faces.templates)), slice(min(size, STORED))
        outside = slice(size, size + min(size, STORED))
        outsider = best_auc(protected[own], labels[own], protected[inside], labels[inside])
        insiders = (insider(protected[part], labels[part]) for part in (inside, outside))
        rows.append([f"{size:,}", outsider, *insiders])
    header = ["with labelled faces", "with three quarters of their labels", "the same, on others"]
    print_table("The people of a fit", ["people in the fit", *header], rows)


if __name__ == "__main__":
    given = parser_for(__doc__).parse_args()
    key(given.data, given.modules)
    fit(given.data)

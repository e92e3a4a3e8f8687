"""What a key, a fit and a batch's own photos give away. Gender, on FairFace's people.

Usage: thieves.py keys RAW.npy L.csv MODULES      (modules that have never seen FairFace)
       thieves.py photos RAW.npy L.csv MODULES
       thieves.py fit RAW.npy L.csv [PEOPLE...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

from aspecd_fr import FitOptions, Protector, keygen, protect_batch
from aspecd_fr.audit.attackers import View, kernel_attack
from aspecd_fr.methods.registry import find_method
from aspecd_fr.numeric.gaussians import power, principal_axes
from aspecd_fr.templates import unit
from aspecd_fr.training.labels import read_labelled


def auc(male, scores):
    return abs(roc_auc_score(male, scores) - 0.5) + 0.5


def labelled_attack(known, male, targets, truth):
    variances, axes = principal_axes(np.cov(known.T))
    white = (axes / np.sqrt(variances + 1e-12))[:, variances > 0.1 * variances.mean()]
    model = QuadraticDiscriminantAnalysis(reg_param=0.6).fit(known @ white, male)
    return auc(truth, model.decision_function(targets @ white))


def blind_attack(rows, truth):
    """The classes may differ more than chance allows, or less."""
    centred = unit(rows - rows.mean(axis=0))
    kernel = np.square(centred @ centred.T)
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    vectors = np.linalg.eigh(kernel + np.trace(kernel) / len(kernel) ** 2)[1]
    return max(auc(truth, vectors[:, end]) for end in (0, -1))


def by_covariance(store, own):
    """Lay the store's principal axes on the thief's own, with the signs that skews suggest."""
    sides = []
    for rows in (store, own):
        variances, axes = principal_axes(rows.T @ rows / len(rows))
        axes = axes[:, :145]
        values = rows @ axes / np.sqrt(variances[:145])
        sides.append(axes * np.sign(np.mean(values**3 + 3 * values, axis=0)))
    return sides[0] @ sides[1].T


def keys(faces, modules):
    with tempfile.TemporaryDirectory() as work:
        keygen(Path(work, "key"))
        plain, keyed = Protector(modules=modules), Protector(modules=modules, key=Path(work, "key"))
    male, mine = faces.labels["gender"] == "male", slice(-6000, None)
    own = np.asarray(plain(faces.templates[mine]))
    raw = labelled_attack(faces.templates[mine], male[mine], faces.templates[:3000], male[:3000])
    print(f"raw templates: AUC {raw:.2f}")
    for size, balanced in ((300, False), (1500, True), (15_000, False), (15_000, True)):
        rows, truth = faces.templates[:size], male[:size]
        store = np.asarray(protect_batch(keyed, rows)[0] if balanced else keyed(rows))
        cut, photos = 3 * size // 4, np.asarray(plain(rows))
        undone = {
            "with the key": keyed.modules.rotated(np.eye(512, dtype="f4"), back=True),
            "own faces only": np.eye(512),
            "covariance": by_covariance(store, own),
        }
        for known in (20, 100, 250):
            undone[f"{known} pairs"] = orthogonal_procrustes(store[:known], photos[:known])[0]
        print(f"\n{size:,} people, {'balanced' if balanced else 'one at a time'}")
        for name, turn in undone.items():
            guess = store[250:] @ turn
            read, cosine = (
                labelled_attack(own, male[mine], guess, truth[250:]),
                guess * photos[250:],
            )
            print(
                f"  {name}: AUC {read:.2f}, cosine to the keyless {cosine.sum(axis=1).mean():.2f}"
            )
        print(f"  no labels: AUC {blind_attack(store[:3000], truth[:3000]):.2f}")
        if size > 1000:
            inside = labelled_attack(store[:cut], truth[:cut], store[cut:], truth[cut:])
            print(f"  three quarters of the labels: AUC {inside:.2f}")


def photos(faces, modules):
    """The thief learns from some of the batch's very photos, and reads its last quarter."""
    protector, male = Protector(modules=modules), faces.labels["gender"] == "male"
    for size in (300, 1500):
        found = {share: [] for share in (0.1, 0.25, 0.5, 0.75)}
        for first in range(0, 6000, size):
            rows, truth = faces.templates[first : first + size], male[first : first + size]
            store, alone = (
                np.asarray(protect_batch(protector, rows)[0]),
                np.asarray(protector(rows)),
            )
            rest = slice(3 * size // 4, None)
            for share, aucs in found.items():
                known = slice(int(share * size))
                scores = kernel_attack(View(alone[known], store[rest]), truth[known].astype(int))
                aucs.append(auc(truth[rest], scores[:, 1]))
        print(f"{size:,} people:", *(f"{s:.0%} {np.mean(aucs):.2f};" for s, aucs in found.items()))


def fit(faces, *sizes):
    male, rest = faces.labels["gender"] == "male", slice(-6000, None)
    for size in map(int, sizes or (1500, 10_000)):
        module = find_method("transport").fit(faces.take(np.arange(size)), ["gender"], FitOptions())
        core, rows = module.core, unit(module(faces.templates))
        store, truth, cut = rows[:size], male[:size], 3 * size // 4
        # Whoever holds the modules compares each class's map with what their own faces would give.
        spreads = [np.cov((rows[rest][male[rest] == side] @ core.output.T).T) for side in (1, 0)]
        form = power(spreads[0], -1) - power(spreads[1], -1)
        reduced = store @ core.output.T
        figures = {
            "no labels": blind_attack(store[:5000], truth[:5000]),
            "own labelled faces": max(
                auc(truth, (reduced @ form * reduced).sum(axis=1)),
                labelled_attack(rows[rest], male[rest], store, truth),
            ),
            "three quarters of the labels": labelled_attack(
                store[:cut], truth[:cut], store[cut:], truth[cut:]
            ),
            "people outside the fit": labelled_attack(
                rows[-6000:-1500], male[-6000:-1500], rows[-1500:], male[-1500:]
            ),
        }
        print(f"{size:,} people:", "; ".join(f"{n} {value:.2f}" for n, value in figures.items()))


if __name__ == "__main__":
    everyone = read_labelled(np.load(sys.argv[2]), sys.argv[3], [])
    everyone = everyone.take(everyone.sources == "fairface")
    first = np.unique(everyone.people, return_index=True)[1]
    globals()[sys.argv[1]](
        everyone.take(np.random.default_rng(0).permutation(first)), *sys.argv[4:]
    )

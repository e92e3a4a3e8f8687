"""A large gallery in a file, beside FAISS. Usage: search.py RAW.npy L.csv [PEOPLE]

Past a million people, FAISS on raw templates is left out: it would not fit in memory. To save time,
those past the first million are drawn already protected.
"""

import sys
import tempfile
from functools import cache
from pathlib import Path

import faiss
import numpy as np
from common import COMMAND, Crowd, peak_megabytes, run, seconds

from aspecd_fr import Gallery, Protector

PART = 100_000
FIRST_SEARCH = (
    "import sys, numpy, aspecd_fr; aspecd_fr.Gallery(sys.argv[1]).search_templates(numpy.ones(512))"
)


def each(search, probes):
    """The mean and the median milliseconds of single searches, and their first results."""
    found, taken = [], []
    for probe in probes:
        taken.append(1000 * seconds(lambda probe=probe: found.append(search(probe))))
    return np.mean(taken), np.median(taken), np.array(found)


def true_best(path, probes):
    """By brute force over the stored templates."""
    from aspecd_fr.gallery.blocks import Blocks
    from aspecd_fr.gallery.sqlite_file import GalleryFile

    file, probes = GalleryFile(path), np.asarray(Protector()(probes))
    best, rows = np.full(len(probes), -1.0), np.zeros(len(probes), int)
    with file.transaction():
        for block in range(Blocks(file).count()):
            ids, _, templates = Blocks(file).templates(block)
            scores = probes @ templates.T
            rows = np.where(scores.max(axis=1) > best, ids[scores.argmax(axis=1)] - 1, rows)
            best = np.maximum(best, scores.max(axis=1))
    return rows


@cache
def protected_shape(crowd):
    _, spread, axes = np.linalg.svd(np.asarray(Protector()(crowd.part(1, 4000))), False)
    return (spread[:, None] * axes)[spread > 0.01 * spread[0]]


def protected_part(crowd, number):
    shape = protected_shape(crowd)
    return np.random.default_rng(number).standard_normal((PART, len(shape)), np.float32) @ shape


def peers(crowd, parts, ours):
    flat = faiss.IndexFlatIP(512)
    for number in range(parts):
        flat.add(crowd.part(number, PART))
    exact, _, _ = each(lambda probe: flat.search(probe[None], 5), crowd.probes[:20])
    print(f"exact FAISS on raw templates: {exact:.0f} ms")
    print(f"that is {exact / ours[0]:.0f} x our mean, and {exact / ours[1]:.0f} x our median")
    truth = flat.search(crowd.probes, 1)[1][:, 0]
    for kind in ("PCA256,RR,PQ64x4fs", "PCA256,RR,PQ128x4fs"):
        coded = faiss.index_factory(512, kind, faiss.METRIC_INNER_PRODUCT)
        coded.train(crowd.part(1, 20_000))
        for number in range(parts):
            coded.add(flat.reconstruct_n(number * PART, PART))
        refined = faiss.IndexRefine(coded, flat)
        for refined.k_factor in (20, 100, 500, 2000):
            mean, _, found = each(
                lambda p, index=refined: index.search(p[None], 5)[1][0, 0], crowd.probes
            )
            if np.mean(found == truth) >= 0.99:
                break
        print(f"FAISS {kind}, re-ranked: {mean:.1f} ms at recall {np.mean(found == truth):.3f}")


def main(templates, labels, people=1_000_000):
    crowd, parts = Crowd(templates, labels), int(people) // PART
    with tempfile.TemporaryDirectory() as work, Gallery(Path(work, "g")) as gallery:
        path, taken = Path(work, "g"), 0
        for number in range(parts):
            rows = crowd.part(number, PART) if number < 10 else protected_part(crowd, number)
            names = map(str, range(number * PART, (number + 1) * PART))
            taken += seconds(lambda rows=rows, names=names: gallery.enroll_templates(names, rows))
        print(f"enrolled {parts * PART:,} in {taken:.0f} s; {path.stat().st_size / 1e9:.1f} GB")
        taken = seconds(lambda: run(sys.executable, "-c", FIRST_SEARCH, path))
        print(f"a new process's first search: {taken:.2f} s")
        print(f"info: {seconds(lambda: run(*COMMAND, 'info', path)):.2f} s")
        gallery.search_templates(crowd.probes[0])
        truth = true_best(path, np.r_[crowd.strangers, crowd.probes]).reshape(2, -1)
        for kind, probes, best in zip(
            ("strangers", "enrolled"), (crowd.strangers, crowd.probes), truth, strict=True
        ):
            ours = each(lambda p: int(gallery.search_templates(p)[0].candidates[0].person), probes)
            recall = np.mean(ours[2] == best)
            print(f"{kind}: mean {ours[0]:.1f} ms, median {ours[1]:.1f} ms, recall {recall:.3f}")
        print(f"forget one: {1000 * seconds(lambda: gallery.forget('5')):.0f} ms")
        taken = seconds(lambda: gallery.enroll_templates("new", crowd.strangers[0]))
        print(f"add one: {1000 * taken:.0f} ms")
        print(f"peak memory: {peak_megabytes():.0f} MB", flush=True)
    if parts <= 10:
        peers(crowd, parts, ours)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A large gallery in a file, beside FAISS.

Usage: search.py search RAW.npy L.csv [PEOPLE]
       search.py enrol RAW.npy L.csv [PEOPLE]
       search.py sealing RAW.npy L.csv [PEOPLE]
       search.py duplicates RAW.npy L.csv [PEOPLE]

To save time, `search` draws its made-up people already protected, and stores them without
enrolling them. Past a million, FAISS on raw templates is left out: it would not fit in memory.
"""

import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from common import COMMAND, Crowd, alternate, peak_megabytes, run, seconds

from aspecd_fr import Gallery, Protected, Protector
from aspecd_fr.stores.records import Record
from aspecd_fr.templates import unit

PART = 50_000
FIRST_SEARCH = (
    "import sys, numpy, aspecd_fr;"
    " aspecd_fr.Gallery(sys.argv[1]).search_templates(numpy.load(sys.argv[2]))"
)


def fill(galleries, crowd, people):
    """Returns who scores best, by brute force, for each of the crowd's probes and strangers."""
    protect = Protector(modules=galleries[0].modules)
    probes = np.asarray(protect(np.r_[crowd.probes, crowd.strangers]))
    _, spread, axes = np.linalg.svd(np.asarray(protect(crowd.part(1, 4000))), False)
    shape = (spread[:, None] * axes)[spread > 0.01 * spread[0]]
    scores, best, now = np.full(len(probes), -1.0), np.zeros(len(probes), int), int(time.time())
    for first in range(0, people, PART):
        generator = np.random.default_rng(first)
        rows = unit(generator.standard_normal((PART, len(shape)), np.float32) @ shape)
        places = generator.choice(PART, len(crowd.real), replace=False)
        own = np.arange(len(crowd.real)) % (people // PART) == first // PART
        rows[places[own]] = np.asarray(protect(crowd.real))[own]  # spread over the whole gallery
        part = probes @ rows.T
        best = np.where(part.max(axis=1) > scores, first + part.argmax(axis=1), best)
        scores = np.maximum(scores, part.max(axis=1))
        marked = Protected.mark(rows, protect.modules.digest, protect.suppress)
        records = [
            Record(str(number), row, 1, (os.urandom(16),), (os.urandom(16),), now, now)
            for number, row in enumerate(marked, first)
        ]
        for gallery in galleries:
            with gallery._parts.register.writing():
                gallery._parts.register.write([(None, record) for record in records])
    for gallery in galleries:
        gallery._parts.calibration.save()
    return {"enrolled": best[: len(crowd.probes)], "strangers": best[len(crowd.probes) :]}


def firsts(gallery, probes):
    return [int(match.candidates[0].person) for match in gallery.search_templates(probes)]


def one_by_one(searches, probes, turns=10):
    """Each search's mean milliseconds and first results. They take turns, in short spells."""
    taken, found = dict.fromkeys(searches, 0.0), {name: [] for name in searches}
    for spell in np.array_split(probes, turns):
        for name, (search, step) in searches.items():
            time.sleep(0.3)  # the other's threads spin for a while after their work
            search(spell[:1])
            start = time.perf_counter()
            found[name] += [search(probe[None])[0] for probe in spell[::step]]
            taken[name] += time.perf_counter() - start
    return {name: (1000 * taken[name] / len(own), np.array(own)) for name, own in found.items()}


def search(templates, labels, people=1_000_000):
    crowd, people = Crowd(templates, labels), int(people)
    with tempfile.TemporaryDirectory() as work, Gallery(Path(work, "g")) as gallery:
        path, probe = Path(work, "g"), Path(work, "probe.npy")
        truths = fill([gallery], crowd, people)
        np.save(probe, crowd.probes[0])
        print(f"{people:,} people; the file has {path.stat().st_size / 1e9:.1f} GB")
        taken = seconds(lambda: run(sys.executable, "-c", FIRST_SEARCH, path, probe))
        print(f"a new process's first search: {taken:.2f} s")
        print(f"info: {seconds(lambda: run(*COMMAND, 'info', path)):.2f} s")
        firsts(gallery, crowd.probes[0])
        print(f"peak memory: {peak_megabytes():.0f} MB", flush=True)
        searches = {"ours": (lambda probes: firsts(gallery, probes), 1)}
        if people <= 1_000_000:
            flat, part = faiss.IndexFlatIP(512), crowd.part(1, PART)
            for _ in range(people // PART):  # its time does not depend on the values
                flat.add(part)
            searches["exact FAISS"] = (lambda probes: flat.search(probes, 5)[1][:, 0], 10)
        for kind, probes in (("enrolled", crowd.probes), ("strangers", crowd.strangers)):
            results = one_by_one(searches, probes)
            ours, found = results.pop("ours")
            peers = [
                f"; {name} {ms:.0f} ms, {ms / ours:.0f} x" for name, (ms, _) in results.items()
            ]
            print(
                f"{kind}: {ours:.2f} ms, recall {np.mean(found == truths[kind]):.3f}",
                *peers,
                sep="",
            )
        many = np.resize(np.r_[crowd.probes, crowd.strangers], (1000, 512))
        taken = {name: seconds(lambda s=own: s(many)) for name, (own, _) in searches.items()}
        for name, own in taken.items():
            print(f"1,000 at once, {name}: {own:.2f} s, {own / taken['ours']:.1f} x")
        print(f"forget one: {1000 * seconds(lambda: gallery.forget('5')):.0f} ms")
        print(f"the next search: {1000 * seconds(lambda: firsts(gallery, many[0])):.0f} ms")
        taken = seconds(lambda: gallery.enroll_templates("new", crowd.strangers[0]))
        print(f"add one, and say whom they resemble: {1000 * taken:.0f} ms")


def enrol(templates, labels, people=1_000_000):
    crowd, people = Crowd(templates, labels), int(people)
    rows = np.concatenate([crowd.part(number, PART) for number in range(people // PART)])
    with tempfile.TemporaryDirectory() as work, Gallery(Path(work, "g")) as gallery:
        ours = seconds(lambda: gallery.enroll_templates(map(str, range(people)), rows))
    print(f"enrolled {people:,} in {ours:.0f} s; peak memory {peak_megabytes():.0f} MB", flush=True)
    graph, tail = faiss.IndexHNSWFlat(512, 32, faiss.METRIC_INNER_PRODUCT), PART // 5
    start = seconds(lambda: graph.add(rows[: 2 * PART - tail]))
    rate = seconds(lambda: graph.add(rows[2 * PART - tail : 2 * PART])) / tail
    least = start + rate * (people - 2 * PART + tail)
    print(
        f"IndexHNSWFlat.add, timed on the first {2 * PART:,} only: at least {least:.0f} s for all,"
        f" {least / ours:.1f} x, if it went on at its last rate. It slows as the graph grows."
    )


def sealing(templates, labels, people=1_000_000):
    """A sealed gallery beside an unsealed one. Neither is balanced, so only sealing differs."""
    crowd, people = Crowd(templates, labels), int(people)
    rows = np.concatenate([crowd.part(number, PART) for number in range(2)])

    def compare(what, runs, work):
        taken = alternate(runs, **{name: partial(work, name) for name in keys})
        print(
            f"{what}: {taken['plain']:.3g} s, sealed {taken['sealed'] / taken['plain']:.2f} x",
            flush=True,
        )

    def enrol_into(name):
        with Gallery(Path(folder, "new", name), key=keys[name]) as gallery:
            gallery.enroll_templates(map(str, range(len(rows))), rows, balance=False)
        shutil.rmtree(Path(folder, "new"))

    def open_anew(name):
        with Gallery(Path(folder, name), key=keys[name]) as gallery:
            gallery.load()

    with tempfile.TemporaryDirectory() as folder:
        keys = {"plain": None, "sealed": Path(folder, "key")}
        compare(f"enrolling {len(rows):,}", 3, enrol_into)
        galleries = {name: Gallery(Path(folder, name), key=key) for name, key in keys.items()}
        fill(list(galleries.values()), crowd, people)
        print({name: f"{Path(folder, name).stat().st_size / 1e9:.1f} GB" for name in keys})
        compare(f"opening {people:,}", 7, open_anew)
        compare("200 searches", 9, lambda name: [firsts(galleries[name], p) for p in crowd.probes])


def duplicates(templates, labels, people=100_000):
    crowd = Crowd(templates, labels)
    with tempfile.TemporaryDirectory() as work, Gallery(Path(work, "g")) as gallery:
        fill([gallery], crowd, int(people))
        gallery.enroll_templates([f"again {n}" for n in range(len(crowd.probes))], crowd.probes)
        pairs = []
        taken = seconds(lambda: pairs.extend(gallery.duplicates()))
    planted = sum(pair.second.startswith("again") for pair in pairs)
    print(
        f"{len(pairs)} pairs among {int(people):,} in {taken:.0f} s;"
        f" {planted} are of the {len(crowd.probes)} second photos enrolled under other names"
    )


if __name__ == "__main__":
    {"search": search, "enrol": enrol, "sealing": sealing, "duplicates": duplicates}[sys.argv[1]](
        *sys.argv[2:]
    )

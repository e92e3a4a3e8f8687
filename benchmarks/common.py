"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time

import numpy as np

COMMAND = [sys.executable, "-m", "aspecd_fr"]


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run(*words):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    if done.returncode not in (0, 1, 3) or "Traceback" in done.stderr:
        sys.exit(done.stderr)
    return done.stdout


def alternate(runs, **works):
    """Each one's median seconds. They take turns, so that other load slows them all alike."""
    taken = [{name: seconds(work) for name, work in works.items()} for _ in range(runs)]
    return {name: statistics.median(one[name] for one in taken) for name in works}


def peak_megabytes():
    with open("/proc/self/status") as status:  # noqa: PTH123
        return int(status.read().split("VmHWM:")[1].split()[0]) / 1024


class Crowd:
    """Real people's first photos among made-up people, who have the real ones' covariance."""

    def __init__(self, templates, labels, probes=200):
        from aspecd_fr.templates import unit
        from aspecd_fr.training.labels import read_labelled

        faces = read_labelled(np.load(templates), labels, [])
        order = np.argsort(faces.people, kind="stable")
        _, first, photos = np.unique(faces.people[order], return_index=True, return_counts=True)
        chosen = first[np.argsort(-photos, kind="stable")[:probes]]
        self.real, self.probes = faces.templates[order[chosen]], faces.templates[order[chosen + 1]]
        self.strangers = faces.templates[order[first[photos == 1][:probes]]]
        values, vectors = np.linalg.eigh(np.cov(faces.templates.T))
        self._shape = (vectors * np.sqrt(values.clip(0))).T.astype(np.float32)
        self._unit = unit

    def part(self, number, size):
        rows = np.random.default_rng(number).standard_normal((size, len(self._shape)), np.float32)
        rows = self._unit(rows @ self._shape)
        if number == 0:
            rows[: len(self.real)] = self.real
        return rows

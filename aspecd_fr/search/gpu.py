"""Scanning on a GPU, which holds the fine codes as float16, up to a limit of memory."""

import os
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from aspecd_fr import libraries
from aspecd_fr.errors import GalleryError, InputError
from aspecd_fr.templates import Array

Scan = Callable[[Array, int], Array]  # from probes and a count to the places of the nearest

_ALLOWANCE = "ASPECD_FR_SEARCH_GPU_MB"
_DEFAULT_MEGABYTES = 4096
_SCRATCH_BYTES = 256 << 20  # FAISS would take 1.5 GB
_MOST_RESULTS = 2048  # FAISS's limit
_TRIAL = f"""
import faiss, numpy
resources, config = faiss.StandardGpuResources(), faiss.GpuIndexFlatConfig()
resources.setTempMemory({_SCRATCH_BYTES})
config.useFloat16 = True
index, rows = faiss.GpuIndexFlatIP(resources, 8, config), numpy.eye(8, dtype="f4")
index.add(rows)
assert index.search(rows, 1)[1].ravel().tolist() == list(range(8)), "its results are wrong"
"""


class Gpu:
    """`StandardGpuResources` is not thread-safe, so each gallery has its own, behind a lock."""

    def __init__(self, faiss: Any, allowance: int) -> None:
        self._faiss, self._allowance, self._pid = faiss, allowance, os.getpid()
        self._resources = libraries.not_freed_in_forks(faiss.StandardGpuResources())
        self._resources.setTempMemory(_SCRATCH_BYTES)
        self._lock = threading.RLock()

    @property
    def inherited(self) -> bool:
        """True in a forked child, which must build its scans again: using these would abort it."""
        return self._pid != os.getpid()

    def scan(self, codes: Array) -> Scan | None:
        """Copy the codes to the GPU. None means that they do not fit, and stay on the CPU."""
        size = 2 * codes["fine"].size
        config = self._faiss.GpuIndexFlatConfig()
        config.useFloat16 = True
        with self._lock:
            if size > self._allowance:
                return None
            try:
                held = [self._faiss.GpuIndexFlatIP(self._resources, codes["fine"].shape[1], config)]
                libraries.not_freed_in_forks(held[0])
                held[0].add(codes["fine"].astype(np.float32) * codes["step"][:, None])
            except RuntimeError:  # how FAISS reports that the GPU's memory is full
                return None
            self._allowance -= size

        def scan(probes: Array, count: int) -> Array:
            with self._lock:
                places: Array = held[0].search(probes, min(count, _MOST_RESULTS))[1]
            return places

        weakref.finalize(scan, self._free, held, size)
        return scan

    def _free(self, held: list[Any], size: int) -> None:
        if not self.inherited:
            with self._lock:  # freeing an index uses the resources too
                held.clear()
                self._allowance += size


def find_gpu(device: str) -> Gpu | None:
    """The GPU to search on for a value of `--device`, or None for the CPU."""
    megabytes = os.environ.get(_ALLOWANCE) or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise InputError(f"{_ALLOWANCE} must be a whole number of megabytes, not {megabytes!r}")
    if device == "cpu" or not int(megabytes):
        return None
    import faiss

    if not (problem := faiss_gpu_problem()):
        return Gpu(faiss, int(megabytes) << 20)
    if device == "cuda":
        raise GalleryError(
            f"FAISS cannot use CUDA: {problem}; `aspecd-fr doctor` says how to install faiss-gpu, "
            f"and {_ALLOWANCE}=0 searches on the CPU",
            "no_gpu",
        )
    return None


def faiss_gpu_problem() -> str | None:
    """Why FAISS cannot search on a GPU in this process, or None if it can."""
    import faiss

    if not hasattr(faiss, "StandardGpuResources"):
        return "the FAISS in use is a CPU build"
    return _trial_problem() if libraries.cuda_starts() else libraries.NO_GPU


@cache
def _trial_problem() -> str | None:
    """FAISS aborts on a card that it was not built for, so another process tries it first."""
    failure = libraries.subprocess_failure(_TRIAL)
    return failure and f"a trial search on the GPU failed ({failure})"

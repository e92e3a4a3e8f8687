"""What to tell a user whose recogniser has no modules: the command, and what it will take."""

import shlex
import timeit
from pathlib import Path

import numpy as np

from aspecd_fr.batching import cores, one_core
from aspecd_fr.methods.registry import DEFAULT_METHOD
from aspecd_fr.packs import Recogniser, onnx_files, pack_folder

FACES = 117_000  # FairFace's 86,744 training photos, and the spoilt copies of some
_KNOWN_MEGABYTES = {"w600k_mbf": 14, "w600k_r50": 174}
# Work is counted in the GFLOP of a matrix product that takes as long. A recogniser's grows with
# its size on disk. `benchmarks/training_rehearsal.py` sets the estimate beside a real run.
_GFLOP_A_MEGABYTE, _GFLOP_TO_DETECT, _GFLOP_TO_FIT = 0.07, 3.5, 18_000
_WITH_BF16 = 0.4  # of the time, on processors whose bfloat16 instructions OpenVINO uses
_MOST_USEFUL_CORES = 16


def training_advice(recogniser: Recogniser, pack: str, method: str) -> str:
    command = ["aspecd-fr", "train", "--pack", pack, "--dataset", "fairface"]
    command += [] if method == DEFAULT_METHOD else ["--method", method]
    extras = "train,aspecd" if method == "aspecd" else "train"
    minutes = 5 * max(1, round(training_seconds(recogniser, pack) / 300))
    duration = f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
    return (
        f'To make them, run `pip install ".[{extras}]"` in your clone of aspecd-fr, and then '
        f"`{shlex.join(command)}`. That is needed only once. It downloads about 2 GB of public "
        f"photos, takes about {duration} on this machine's CPU, and resumes if it is stopped"
    )


def training_seconds(recogniser: Recogniser, pack: str) -> float:
    """A rough time to train on FairFace without a GPU, not counting the download."""
    sizes = (path.stat().st_size / 1e6 for path in onnx_files(pack_folder(pack)))
    megabytes = _KNOWN_MEGABYTES.get(recogniser.name) or max(sizes, default=0)
    embedding = FACES * (_GFLOP_TO_DETECT + _GFLOP_A_MEGABYTE * megabytes)
    features = Path("/proc/cpuinfo")
    if features.is_file() and b"_bf16" in features.read_bytes():
        embedding *= _WITH_BF16
    return (embedding / min(cores(), _MOST_USEFUL_CORES) + _GFLOP_TO_FIT) / _gflops_of_a_core()


def _gflops_of_a_core() -> float:
    square = np.ones((512, 512), np.float32)
    with one_core():
        seconds = min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    return 2 * len(square) ** 3 / 1e9 / seconds

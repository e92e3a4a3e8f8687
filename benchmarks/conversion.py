"""`protect` of ever larger stores, as a whole process.

Usage: conversion.py RAW.npy L.csv [ROWS...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import COMMAND, Crowd, run, seconds

PART = 50_000


def protect(crowd, rows, work):
    raw = np.lib.format.open_memmap(work / "raw.npy", "w+", np.float32, (rows, 512))
    for first in range(0, rows, PART):
        raw[first : first + PART] = crowd.part(first, PART)
    del raw
    taken = seconds(lambda: run(*COMMAND, "protect", work / "raw.npy", work / "protected.npy"))
    print(f"{rows:,} rows: {taken:.0f} s", flush=True)


if __name__ == "__main__":
    for count in map(int, sys.argv[3:] or (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            protect(Crowd(*sys.argv[1:3]), count, Path(scratch))

"""Fit modules that have never seen one population.

Usage: python benchmarks/populations.py SET SOURCE OUT

SET is the stem that training_set.py wrote, and SOURCE one of its sources, such as afad. Children
and spoilt faces count as FairFace's.
"""

import sys
from pathlib import Path

import numpy as np

from aspecd_fr import FitOptions
from aspecd_fr.names import ATTRIBUTES
from aspecd_fr.packs import Recogniser
from aspecd_fr.protection import module_file
from aspecd_fr.training.labels import read_labelled
from aspecd_fr.training.train import train

stem, source, out = sys.argv[1:]
faces = read_labelled(np.load(f"{stem}.npy"), f"{stem}.csv", [])
if source not in faces.sources:
    sys.exit(f"{stem}.csv has no source {source}, only {', '.join(np.unique(faces.sources))}")
others = faces.take(~np.char.startswith(faces.sources, source))
training = train(others, ATTRIBUTES, "transport", Recogniser.named("w600k_mbf"), FitOptions())
Path(out).mkdir(parents=True, exist_ok=True)
module_file.save(training.modules, Path(out, "transport.safetensors"))

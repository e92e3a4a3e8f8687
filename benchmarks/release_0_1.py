"""Write the thresholds and guards that modules of release 0.1.0 are given when they are opened.

Usage: python benchmarks/release_0_1.py

They are taken from the copies in tests/data/modules-0.1, for which release 0.2.0 measured them.
"""

from dataclasses import replace
from pathlib import Path

from aspecd_fr.protection import module_file
from aspecd_fr.protection.module_format_1 import MEASURED

for path in (Path(__file__).parents[1] / "tests/data/modules-0.1").iterdir():
    whole = module_file.read(path)
    measured = replace(
        whole,
        profiles={name: replace(own, arrays={}) for name, own in whole.profiles.items()},
        principal_axes=whole.principal_axes[:, :1],
        guards=replace(whole.guards, shape=None, raw_gauge=None),
    )
    (MEASURED / f"{whole.digest}.safetensors").write_bytes(module_file.to_bytes(measured))

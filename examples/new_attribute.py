"""Train and audit a module for glasses.

Usage: new_attribute.py FIT.npy FIT.csv TEST.npy TEST.csv OUT [more options for train]
`aspecd-fr embed` makes each pair of files; add a column `glasses` to its CSV.
The two sets must be of different people.
"""

import subprocess
import sys

fit, fit_labels, test, test_labels, out, *options = sys.argv[1:]
tool, glasses = [sys.executable, "-m", "aspecd_fr"], ["--suppress", "glasses", "--out", out]

subprocess.run([*tool, "train", fit, "--labels", fit_labels, *glasses, *options], check=True)
subprocess.run(
    [*tool, "audit", test, "--labels", test_labels, "--modules", out, *glasses], check=True
)

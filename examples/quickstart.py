"""Enrol, search and verify, on photos that insightface and scikit-image ship."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def shipped(package, path):
    return Path(importlib.util.find_spec(package).origin).parent / path


def run(command, expect=0):
    print(f"\n$ aspecd-fr {command}", flush=True)
    code = subprocess.run(
        [sys.executable, "-m", "aspecd_fr", *command.split()], cwd=work
    ).returncode
    if code != expect:
        sys.exit(code or 2)


with tempfile.TemporaryDirectory() as work:
    shutil.copy(shipped("insightface", "data/images/t1.jpg"), Path(work, "group.jpg"))
    shutil.copy(shipped("skimage", "data/astronaut.png"), work)
    run("enroll demo.gallery astronaut.png")
    run("enroll demo.gallery group.jpg --face 2 --person second-from-left --suppress gender")
    run("list demo.gallery")
    run("search demo.gallery group.jpg astronaut.png --top 1")
    run("verify astronaut.png group.jpg --face 1,2", expect=1)
    run("forget demo.gallery astronaut")

"""Whether the native libraries work here, and what to do if one does not."""

import ctypes
import os
import re
import subprocess
import sys
import weakref
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

NO_GPU = "no NVIDIA GPU is available to this process"

_MISSING = re.compile(r"(lib[\w.+-]+): cannot open shared object file")
_FOR_OPENCV_WINDOWS = ("libGL", "libglib", "libgthread", "libxcb", "libX", "libSM", "libICE")

_parents_own: weakref.WeakSet[Any] = weakref.WeakSet()


def load_failure(error: Exception) -> tuple[str, str]:
    """Describe a failed import, and return the description with the command that fixes it."""
    found = _MISSING.search(str(error))
    if found and found[1].startswith(_FOR_OPENCV_WINDOWS):
        return (
            f"OpenCV needs the system library {found[1]}, which is not installed",
            "apt-get install libgl1 libglib2.0-0, or: "
            "pip uninstall -y opencv-python && pip install opencv-python-headless",
        )
    return f"a library does not load: {error}", 'in a clone of aspecd-fr, run pip install "."'


def subprocess_failure(code: str) -> str | None:
    """Run Python code that may crash. Return its last line of errors, or None if it ends well."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", code], capture_output=True, text=True, errors="replace"
    )
    lines = done.stderr.strip().splitlines() or [f"exit code {done.returncode}"]
    return lines[-1] if done.returncode else None


@cache
def cuda_driver() -> ctypes.CDLL | None:
    """NVIDIA's driver, if it is installed. Loading it does not start it."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def cuda_starts() -> bool:
    """Start the driver, and say whether this process can use a GPU.

    It cannot without a visible card, nor if it was forked from a process that had started the
    driver. FAISS aborts in that last case, so ask this first.
    """
    driver = cuda_driver()
    return driver is not None and bool(driver.cuInit(0) == 0)


def not_freed_in_forks(value: T) -> T:
    """Mark an object that holds GPU memory or native threads, and return it.

    A forked child has neither, and would abort if it freed the object, even while it exits.
    """
    _parents_own.add(value)
    return value


def _keep_for_ever() -> None:
    for value in _parents_own:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_for_ever)

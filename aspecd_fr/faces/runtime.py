"""What runs the ONNX models: OpenVINO on x86 processors, ONNX Runtime elsewhere and on GPUs."""

import importlib.metadata
import importlib.util
import os
import platform
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from aspecd_fr.errors import InputError, PackError
from aspecd_fr.faces.ort_session import CudaSession, cuda_problem, ort_session
from aspecd_fr.libraries import NO_GPU
from aspecd_fr.progress import say
from aspecd_fr.templates import Array

# How OpenCV, OpenVINO, ONNX Runtime, CUDA, cuBLAS and cuDNN say it. They share no exception class.
_OUT_OF_MEMORY = re.compile(
    "insufficient memory|out of memory|bad.alloc|failed to allocate|alloc(ation)?_failed"
    "|smaller than requested bytes",
    re.IGNORECASE,
)


class Session(Protocol):
    """The part of `onnxruntime.InferenceSession` that InsightFace's models call."""

    def get_inputs(self) -> Sequence[Any]: ...
    def get_outputs(self) -> Sequence[Any]: ...
    def run(self, names: Any, feed: dict[str, Array], /) -> Sequence[Array]: ...


def choose_runtime(device: str) -> str:
    """Return `cuda`, `openvino` or `onnxruntime` for a value of `--device`."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"the device must be auto, cpu or cuda, not {device!r}")
    if device != "cpu" and cuda_works():
        return "cuda"
    if device == "cuda":
        raise PackError(
            f"CUDA cannot be used: {cuda_problem()}; `aspecd-fr doctor` says what to do"
        )
    if device == "auto":
        _say_if_gpu_goes_unused()
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    wanted = os.environ.get("ASPECD_FR_RUNTIME", "openvino") == "openvino"
    return (
        "openvino" if wanted and on_x86 and importlib.util.find_spec("openvino") else "onnxruntime"
    )


def cuda_works() -> bool:
    """Whether this process can run a convolution on a GPU."""
    return cuda_problem() is None


@cache
def _say_if_gpu_goes_unused() -> None:
    problem = cuda_problem()
    if problem != NO_GPU and any(importlib.metadata.distributions(name="onnxruntime-gpu")):
        say(f"Using the CPU, because {problem}; `aspecd-fr doctor` says what to do.")


def open_session(path: Path, runtime: str) -> Session:
    """Open a model. Each call of it uses one core, and many threads can call it at once."""
    from aspecd_fr.faces.openvino_session import OpenVinoSession

    try:
        if runtime == "openvino":
            return OpenVinoSession(path)
        return CudaSession(path) if runtime == "cuda" else ort_session(path)
    except ImportError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(f"{path} needs more memory than is free") from error
        detail = str(error).strip().splitlines()[-1]
        raise PackError(f"{path} is damaged or cannot run here ({detail}); replace it") from error


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))

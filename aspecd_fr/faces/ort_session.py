"""An ONNX model in ONNX Runtime, on the CPU or on an NVIDIA GPU."""

import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from aspecd_fr import libraries
from aspecd_fr.templates import Array

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when onnxruntime is first imported

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}  # timing every algorithm takes seconds
_ONE_CONVOLUTION = """
    <ir_version: 7, opset_import: ["" : 11]>
    probe (float[1, 1, 8, 8] image) => (float[1, 1, 8, 8] doubled) <float[1, 1, 1, 1] two = {2}> {
        doubled = Conv(image, two)
    }
"""


def ort_session(model: Path | bytes, on_gpu: bool = False) -> Any:
    """An `onnxruntime.InferenceSession` that uses one core for each call."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # every error is also raised
    provider = (_CUDA, _CUDA_OPTIONS) if on_gpu else _CPU
    session = onnxruntime.InferenceSession(model, options, providers=[provider], enable_fallback=0)
    if on_gpu and _CUDA not in session.get_providers():
        raise RuntimeError("ONNX Runtime could not load its CUDA libraries")
    return libraries.not_freed_in_forks(session) if on_gpu else session


class CudaSession:
    """Keeps a session for each input shape, so callers should use only a few shapes.

    ONNX Runtime remembers one shape for each convolution, and plans it again when that changes.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._first = path, ort_session(path, on_gpu=True)
        self._sessions: dict[tuple[int, ...], Any] = {}
        self._lock = threading.Lock()

    def get_inputs(self) -> Sequence[Any]:
        return list(self._first.get_inputs())

    def get_outputs(self) -> Sequence[Any]:
        return list(self._first.get_outputs())

    def run(self, names: Any, feed: dict[str, Array], /) -> Sequence[Array]:
        (blob,) = feed.values()
        with self._lock:
            if blob.shape not in self._sessions:
                new = ort_session(self._path, on_gpu=True) if self._sessions else self._first
                self._sessions[blob.shape] = new
        return list(self._sessions[blob.shape].run(names, feed))


def cuda_problem() -> str | None:
    """Why ONNX Runtime cannot run models on a GPU in this process, or None if it can."""
    if libraries.cuda_driver() is None:
        return libraries.NO_GPU
    import onnxruntime

    if _CUDA not in onnxruntime.get_available_providers():
        return "the ONNX Runtime in use is a CPU build"
    return _convolution_problem() if libraries.cuda_starts() else libraries.NO_GPU


@cache
def _convolution_problem() -> str | None:
    """A session can start without cuDNN, and fail only at its first convolution."""
    import onnx.parser
    import onnxruntime

    onnxruntime.preload_dlls()
    model = onnx.parser.parse_model(_ONE_CONVOLUTION).SerializeToString()
    try:
        ort_session(model, on_gpu=True).run(None, {"image": np.ones((1, 1, 8, 8), np.float32)})
    except Exception as error:  # ONNX Runtime's errors share no base class
        return f"a convolution on the GPU failed ({' '.join(str(error).split())})"
    return None

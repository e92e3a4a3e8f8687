"""What runs the ONNX models: OpenVINO on x86 processors, ONNX Runtime elsewhere and on GPUs."""

import importlib.util
import os
import platform
import sys
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import cv2
import numpy as np

from aspecd_fr.errors import InputError, PackError
from aspecd_fr.templates import Array

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when onnxruntime is first imported

_CUDA = "CUDAExecutionProvider"
_AVX512 = 13  # as OpenCV numbers the features of a processor


class Session(Protocol):
    """The part of `onnxruntime.InferenceSession` that InsightFace's models call."""

    def get_inputs(self) -> Sequence[Any]: ...
    def get_outputs(self) -> Sequence[Any]: ...
    def run(self, names: Any, feed: dict[str, Array], /) -> Sequence[Array]: ...


def choose_runtime(device: str) -> str:
    """`cuda`, `openvino` or `onnxruntime`, for `--device`."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"the device must be auto, cpu or cuda, not {device!r}")
    if device != "cpu" and cuda_works():
        return "cuda"
    if device == "cuda":
        raise PackError(
            "ONNX Runtime cannot use CUDA here; `aspecd-fr doctor` says why, and how to mend it"
        )
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    wanted = os.environ.get("ASPECD_FR_RUNTIME", "openvino") == "openvino"
    return (
        "openvino" if wanted and on_x86 and importlib.util.find_spec("openvino") else "onnxruntime"
    )


@cache
def cuda_works() -> bool:
    """Whether a session really lands on a GPU: ONNX Runtime falls back to the CPU unasked."""
    import onnxruntime

    if _CUDA not in onnxruntime.get_available_providers():
        return False
    from onnxruntime.datasets import get_example

    onnxruntime.preload_dlls()
    try:
        session = onnxruntime.InferenceSession(
            get_example("sigmoid.onnx"), providers=[_CUDA], enable_fallback=0
        )
    except Exception:  # ONNX Runtime's errors share no base class
        return False
    return _CUDA in session.get_providers()


def open_session(path: Path, runtime: str) -> Session:
    """A session that uses one core a call, and that many threads can call at once."""
    try:
        return _OpenVinoSession(path) if runtime == "openvino" else _ort_session(path, runtime)
    except Exception as error:
        detail = str(error).strip().splitlines()[-1]
        raise PackError(f"{path} is damaged or cannot run here ({detail}); replace it") from error


def _ort_session(path: Path, runtime: str) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # the models declare one batch size and are run with others
    # An exhaustive search for the best convolution would be repeated for every input shape.
    cuda = _CUDA, {"cudnn_conv_algo_search": "HEURISTIC"}
    providers = [cuda] if runtime == "cuda" else ["CPUExecutionProvider"]
    session: Session = onnxruntime.InferenceSession(
        path, options, providers=providers, enable_fallback=0
    )
    return session


@cache
def _openvino() -> Any:
    # Importing OpenVINO reports to its makers, unless its telemetry package cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


@cache
def _core() -> Any:
    return _openvino().Core()


class _OpenVinoSession:
    """Compiled for each input shape, which beats a dynamic one, and for each concurrent caller."""

    def __init__(self, path: Path) -> None:
        self._model = _core().read_model(path)
        self._inputs, self._outputs = map(_ports, (self._model.inputs, self._model.outputs))
        _widen_groups(self._model)
        self._idle: dict[tuple[int, ...], list[Any]] = {}
        self._lock = threading.Lock()

    def get_inputs(self) -> Sequence[Any]:
        return self._inputs

    def get_outputs(self) -> Sequence[Any]:
        return self._outputs

    def run(self, _names: Any, feed: dict[str, Array], /) -> Sequence[Array]:
        (blob,) = feed.values()
        with self._lock:
            idle = self._idle.setdefault(blob.shape, [])
            request, model = (idle.pop(), None) if idle else (None, self._model.clone())
        if request is None:
            request = self._compile(model, blob.shape)
        request.set_input_tensor(_openvino().Tensor(np.ascontiguousarray(blob), shared_memory=True))
        outputs = request.infer().to_tuple()
        idle.append(request)
        return list(outputs)

    @staticmethod
    def _compile(model: Any, shape: tuple[int, ...]) -> Any:
        model.reshape(list(shape))
        settings = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        return _core().compile_model(model, "CPU", settings).create_infer_request()


def _ports(ports: Sequence[Any]) -> list[SimpleNamespace]:
    return [
        SimpleNamespace(
            name=port.any_name,
            shape=[size.get_length() if size.is_static else "?" for size in port.partial_shape],
        )
        for port in ports
    ]


def _widen_groups(model: Any) -> None:
    """Merge narrow convolution groups, padded with zeros, so that they fill a vector register.

    The output is the same. MobileFaceNet's one such layer otherwise takes a quarter of its time.
    """
    ops, width = _openvino().opset13, 16 if cv2.checkHardwareSupport(_AVX512) else 8
    for node in model.get_ops():
        if node.get_type_name() != "GroupConvolution":
            continue
        groups, outs, ins, *kernel = node.get_input_shape(1)
        merged = width // ins
        source = node.input_value(1).get_node()
        if source.get_type_name() == "Reshape":
            source = source.input_value(0).get_node()
        if not 1 < ins < width or groups % merged or source.get_type_name() != "Constant":
            continue
        weights = source.data.reshape(groups // merged, merged, outs, ins, *kernel)
        wide = np.einsum("gmoi...,mn->gmoni...", weights, np.eye(merged, dtype=weights.dtype))
        wide = wide.reshape(groups // merged, merged * outs, merged * ins, *kernel)
        node.input(1).replace_source_output(ops.constant(wide).output(0))
    model.validate_nodes_and_infer_types()

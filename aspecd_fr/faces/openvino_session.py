"""An ONNX model in OpenVINO, which is faster on x86 processors than ONNX Runtime."""

import hashlib
import io
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from aspecd_fr import __version__
from aspecd_fr.batching import inference_threads
from aspecd_fr.errors import InputError
from aspecd_fr.faces.grouped_convolution import split_channel_pairs
from aspecd_fr.files import home, private_file
from aspecd_fr.libraries import not_freed_in_forks
from aspecd_fr.packs import file_digest
from aspecd_fr.templates import Array

_LARGEST_FIXED_SIDE = 160
LARGE_MODEL_BYTES = 32 << 20
_ANY_SIZE = (1, 3, -1, -1)
_SETTINGS: dict[str, Any] = {
    "ENABLE_HYPER_THREADING": True,
    "ENABLE_CPU_PINNING": False,
    # The kernels of about five sizes of photo. By default, mixed sizes gather over a gigabyte.
    "CPU_RUNTIME_CACHE_CAPACITY": "300",
}
# OpenVINO would ask for bf16 even where oneDNN is told to do without it.
_ISA_LIMIT = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
if _ISA_LIMIT.startswith(("SSE", "AVX")) and not _ISA_LIMIT.endswith(("16", "AMX")):
    _SETTINGS["INFERENCE_PRECISION_HINT"] = "f32"
_DIGEST_BYTES = 32


@cache
def _openvino() -> Any:
    # Importing OpenVINO reports to its makers, unless its telemetry package cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    # Its first use of NumPy deadlocks if two threads make it at once, so make it here.
    openvino.Tensor(np.zeros(1, np.float32), shared_memory=True).data.copy()
    return openvino


@cache
def _core() -> Any:
    return not_freed_in_forks(_openvino().Core())


class _Requests:
    """One process's inference requests for one model, by input shape."""

    def __init__(self) -> None:
        self.callers = threading.Semaphore(inference_threads())  # each takes memory
        self.idle: dict[tuple[int, ...], list[Any]] = {}
        self.compiling = threading.Lock()
        self.shared: dict[tuple[int, ...], Any] = {}  # a large model, compiled


class OpenVinoSession:
    """A model compiled for each small input shape, which is faster than one for any shape.

    Each concurrent caller runs a copy of a small model in its own thread. A large model is
    compiled once, with a stream for each caller, because streams share the weights.
    """

    def __init__(self, path: Path) -> None:
        self._path, model = path, _core().read_model(path)
        self._inputs, self._outputs = _ports(model.inputs), _ports(model.outputs)
        self._is_large = path.stat().st_size > LARGE_MODEL_BYTES
        self._processes: dict[int, _Requests] = {}  # a fork inherits locks, but no threads

    def get_inputs(self) -> Sequence[Any]:
        return self._inputs

    def get_outputs(self) -> Sequence[Any]:
        return self._outputs

    def run(self, _names: Any, feed: dict[str, Array], /) -> Sequence[Array]:
        (blob,) = feed.values()
        free = len(self._outputs) > 1 and not isinstance(self._inputs[0].shape[2], int)
        shape = _ANY_SIZE if free and not _is_small_square(blob) else blob.shape
        pid = os.getpid()
        own = self._processes.get(pid) or self._processes.setdefault(pid, _Requests())
        with own.callers:
            idle = own.idle.setdefault(shape, [])
            try:
                request = idle.pop()
            except IndexError:
                request = self._new_request(own, shape)
            request.set_input_tensor(_openvino().Tensor(blob, shared_memory=True))
            outputs = request.infer().to_tuple()
            idle.append(request)
        return list(outputs)

    def _new_request(self, own: _Requests, shape: tuple[int, ...]) -> Any:
        if not self._is_large:
            return self._compiled(shape, 1).create_infer_request()
        with own.compiling:
            if shape not in own.shared:
                own.shared[shape] = not_freed_in_forks(self._compiled(shape, inference_threads()))
        return own.shared[shape].create_infer_request()

    def _compiled(self, shape: tuple[int, ...], streams: int) -> Any:
        """Compiling takes longer than a short command's other work, so the result is cached."""
        settings = _SETTINGS | {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": streams}
        path = _cache_path(self._path, shape)
        with suppress(OSError, RuntimeError), path.open("rb") as file:
            digest, cached = file.read(_DIGEST_BYTES), file.read()
            if hashlib.sha256(cached).digest() == digest:
                return _core().import_model(cached, "CPU", settings)
        model = _core().read_model(self._path)
        model.reshape(list(shape))
        if shape != _ANY_SIZE:
            split_channel_pairs(model)
        compiled = _core().compile_model(model, "CPU", settings)
        with suppress(OSError, InputError), private_file(path) as draft:  # home may be read-only
            compiled.export_model(exported := io.BytesIO())
            with draft.open("wb") as file, exported.getbuffer() as content:
                file.writelines([hashlib.sha256(content).digest(), content])
        return compiled


def _is_small_square(blob: Array) -> bool:
    return bool(blob.shape[2] == blob.shape[3] <= _LARGEST_FIXED_SIDE)


def _cache_path(model: Path, shape: tuple[int, ...]) -> Path:
    """The name covers all that a compiled model depends on, since machines can share a home."""
    about = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES", "INFERENCE_PRECISION_HINT")
    processor = [_core().get_property("CPU", name) for name in about]
    limits = cv2.getCPUFeaturesLine(), _ISA_LIMIT
    key = file_digest(model), shape, __version__, _openvino().get_version(), processor, limits
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    return home() / "cache" / "compiled" / f"{name}.blob"


def _ports(ports: Sequence[Any]) -> list[SimpleNamespace]:
    return [
        SimpleNamespace(
            name=port.any_name,
            shape=[size.get_length() if size.is_static else "?" for size in port.partial_shape],
        )
        for port in ports
    ]

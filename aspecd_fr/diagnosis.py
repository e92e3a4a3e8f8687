"""What is really in use on this machine, and how to fix what is wrong."""

import importlib.metadata
import importlib.util
import platform
from collections.abc import Iterator
from dataclasses import dataclass

from aspecd_fr import libraries
from aspecd_fr.errors import AspecdError
from aspecd_fr.faces.runtime import choose_runtime
from aspecd_fr.files import StrPath
from aspecd_fr.methods.registry import method_names
from aspecd_fr.packs import onnx_files, pack_folder, pack_name
from aspecd_fr.protection.catalogue import modules_for_pack
from aspecd_fr.protection.module_set import LEAKS, ModuleSet

# faiss-gpu is for x86 Linux and CUDA 12, and ONNX Runtime 1.27 went on to CUDA 13.
_HAS_FAISS_GPU = (platform.system(), platform.machine()) == ("Linux", "x86_64")
_ORT_GPU = f'"onnxruntime-gpu[cuda,cudnn]{"<1.27" if _HAS_FAISS_GPU else ""}"'
_ORT_CURE = f"pip uninstall -y onnxruntime onnxruntime-gpu && pip install {_ORT_GPU}"
_FAISS_CURE = "pip uninstall -y faiss-cpu faiss-gpu && pip install faiss-gpu"
_CUDNN_CURE = (
    f"pip uninstall -y torch nvidia-cudnn-cu12 nvidia-cudnn-cu13 && pip install {_ORT_GPU}"
    "  # keep torch in another environment"
)
# Each pair installs into the same folder, so the later one overwrites the earlier.
_CLASHES = (
    ("onnxruntime", "onnxruntime-gpu", _ORT_CURE),
    ("faiss-cpu", "faiss-gpu", _FAISS_CURE),
    ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13", _CUDNN_CURE),
)
_OTHER_PACKAGES = "aspecd-fr", "insightface", "openvino", "torch", "psycopg", "ray"
_GPU_BUILDS = {"onnxruntime": ("onnxruntime-gpu", _ORT_CURE), "faiss": ("faiss-gpu", _FAISS_CURE)}
# In another process, since a mismatched cuDNN can crash the one that loads it.
_ORT_TRIAL = (
    "from aspecd_fr.faces.ort_session import cuda_problem; raise SystemExit(cuda_problem())"
)


@dataclass(frozen=True)
class Finding:
    """The result of one check. `cure` is the command or step that fixes or improves it."""

    check: str
    detail: str
    ok: bool = True
    cure: str | None = None


def diagnose(
    pack: StrPath | None, device: str, modules: StrPath | None = None
) -> Iterator[Finding]:
    """Check the packages, the devices, the pack and its modules. Nothing is downloaded."""
    versions = _versions(*_OTHER_PACKAGES, *(name for clash in _CLASHES for name in clash[:2]))
    yield Finding("packages", ", ".join(f"{name} {version}" for name, version in versions.items()))
    for first, second, cure in _CLASHES:
        if first in versions and second in versions:
            clash = f"{first} and {second} overwrite each other's files, so the GPU may go unused"
            yield Finding("clash", clash, False, cure)
    for library in ("cv2", "onnxruntime", "faiss"):
        if failure := _import_failure(library, versions):
            yield failure
            return
    yield _inference(device, "onnxruntime-gpu" in versions)
    yield _search(device, "faiss-gpu" in versions)
    yield _training(device)
    yield Finding("methods", ", ".join(method_names()))
    yield from _models(pack, modules)


def _versions(*names: str) -> dict[str, str]:
    found = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in names}
    return {name: package.version for name, package in found.items() if package}


def _import_failure(library: str, versions: dict[str, str]) -> Finding | None:
    try:
        # Uninstalling one of two builds takes the files of both, and leaves an empty folder.
        if not hasattr(importlib.import_module(library), "__version__"):
            raise ImportError(f"the files of {library} are missing")
    except (ImportError, RuntimeError) as error:  # faiss-gpu raises the second without CUDA 12
        problem, cure = libraries.load_failure(error)
        gpu_build, reinstall = _GPU_BUILDS.get(library, ("", ""))
        return Finding("libraries", problem, False, reinstall if gpu_build in versions else cure)
    return None


def _inference(device: str, gpu_build: bool) -> Finding:
    name = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime"}[choose_runtime("cpu")]
    if not _expects_gpu(device, gpu_build):
        return Finding("inference", f"{name} on the CPU")
    if problem := libraries.subprocess_failure(_ORT_TRIAL):
        return _on_cpu("inference", name, problem, device, gpu_build, _ORT_CURE)
    return Finding("inference", "ONNX Runtime on CUDA")


def _search(device: str, gpu_build: bool) -> Finding:
    from aspecd_fr.search.gpu import faiss_gpu_problem

    if not _HAS_FAISS_GPU or not _expects_gpu(device, gpu_build):
        return Finding("search", "FAISS on the CPU")
    if problem := faiss_gpu_problem():
        return _on_cpu("search", "FAISS", problem, device, gpu_build, _FAISS_CURE)
    return Finding("search", "FAISS on CUDA")


def _expects_gpu(device: str, gpu_build: bool) -> bool:
    return device == "cuda" or (device == "auto" and (gpu_build or bool(libraries.cuda_driver())))


def _on_cpu(check: str, name: str, why: str, device: str, gpu_build: bool, cure: str) -> Finding:
    """The CPU is a problem if CUDA was asked for, or if a GPU build fails beside a GPU."""
    if why == libraries.NO_GPU:
        cure = "check that nvidia-smi lists a card, and that CUDA_VISIBLE_DEVICES does not hide it"
    ok = device != "cuda" and (not gpu_build or why == libraries.NO_GPU)
    return Finding(check, f"{name} on the CPU: {why}", ok, cure)


def _training(device: str) -> Finding:
    if importlib.util.find_spec("torch") is None:
        detail = "torch is not installed; only `train --method aspecd` needs it"
        return Finding("training", detail, True, 'pip install ".[aspecd]"')
    # In another process, since FAISS and torch in one can crash on macOS.
    on_gpu = (
        device != "cpu"
        and bool(libraries.cuda_driver())
        and not libraries.subprocess_failure("import torch; assert torch.cuda.is_available()")
    )
    return Finding("training", f"torch on {'CUDA' if on_gpu else 'the CPU'}")


def _models(pack: StrPath | None, modules: StrPath | None) -> Iterator[Finding]:
    from aspecd_fr.faces.engine import load_engine

    folder = pack_folder(pack)
    if not onnx_files(folder):
        cure = f"the first command on photos downloads it; offline, put its .onnx files in {folder}"
        yield Finding("pack", f"{pack_name(pack)} is not in {folder}", False, cure)
        return
    check = "pack"
    try:
        recogniser = load_engine(pack, "cpu").recogniser
        yield Finding(check, f"{folder}: {recogniser.name} ({recogniser.digest[:12]})")
        check = "modules"
        yield from _modules(modules_for_pack(pack, None, modules))
    except AspecdError as error:
        yield Finding(check, str(error), False)


def _modules(modules: ModuleSet) -> Iterator[Finding]:
    profiles = "; ".join(",".join(profile) for profile in modules.profiles)
    yield Finding("modules", f"{modules.method} ({modules.digest[:12]}) for {profiles}")
    if modules.leaks:
        yield Finding("leak", f"these modules {LEAKS}", False)

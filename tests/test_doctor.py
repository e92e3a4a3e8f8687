"""What `doctor` says of installs that have gone wrong."""

import os

import pytest
from support import COMMAND, cli, process

from aspecd_fr import libraries
from aspecd_fr.faces.runtime import cuda_works


def pretend_installed(folder, *names):
    for name in names:
        info = folder / f"{name.replace('-', '_')}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")


def test_a_sound_install_has_no_problem():
    assert cli("doctor").code == 0


def test_cuda_fails_rather_than_fall_back(portrait):
    if cuda_works():
        pytest.skip("needs a machine without CUDA")
    cli("verify", portrait, portrait, "--device", "cuda").refused("CUDA", "doctor")
    assert cli("doctor", "--device", "cuda").code == 2


@pytest.mark.parametrize(
    "pair",
    ["onnxruntime onnxruntime-gpu", "faiss-cpu faiss-gpu", "nvidia-cudnn-cu12 nvidia-cudnn-cu13"],
)
def test_packages_that_overwrite_each_other_are_found(tmp_path, monkeypatch, pair):
    pretend_installed(tmp_path, *pair.split())
    monkeypatch.syspath_prepend(tmp_path)
    ran = cli("doctor", "--json", "--device", "cpu")
    (clash,) = [line for line in ran.lines if line["check"] == "clash"]
    assert ran.code == 2 and "pip uninstall -y" in clash["cure"] and pair in clash["cure"]


@pytest.mark.parametrize(
    ("failure", "ok"), [("the ONNX Runtime in use is a CPU build", False), (libraries.NO_GPU, True)]
)
def test_a_gpu_build_that_fails_beside_a_gpu_is_a_problem(tmp_path, monkeypatch, failure, ok):
    pretend_installed(tmp_path, "onnxruntime-gpu")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(libraries, "subprocess_failure", lambda _: failure)
    (line,) = [line for line in cli("doctor", "--json").lines if line["check"] == "inference"]
    assert failure in line["detail"] and line["ok"] == ok
    assert ("nvidia-smi" if ok else "pip install") in line["cure"]


@pytest.mark.parametrize("source", ["", "raise RuntimeError('nvidia-cublas-cu12 is missing')"])
def test_a_gpu_build_that_does_not_load_is_to_be_reinstalled(tmp_path, source):
    pretend_installed(tmp_path, "faiss-gpu")
    (tmp_path / "faiss.py").write_text(source)
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    ran = process(*COMMAND, "doctor", "--json", env=os.environ | {"PYTHONPATH": paths})
    assert ran.code == 2 and "missing" in ran.lines[-1]["detail"]
    assert ran.lines[-1]["cure"].endswith("pip install faiss-gpu")

"""ONNX Runtime on a GPU. Where there is none, its sessions run on the CPU instead."""

import multiprocessing
import sys
from collections import defaultdict
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from aspecd_fr import libraries
from aspecd_fr.faces import ort_session
from aspecd_fr.faces.engine import Engine, Job, load_engine
from aspecd_fr.faces.runtime import choose_runtime, cuda_works, is_out_of_memory
from aspecd_fr.templates import unit

needs_gpu = pytest.mark.skipif(not cuda_works(), reason="needs a GPU with onnxruntime-gpu")


def test_a_few_sessions_serve_photos_of_any_size_and_each_has_one_shape(
    pack, portrait, group_photo, monkeypatch
):
    shapes, real, gpu = defaultdict(set), ort_session.ort_session, cuda_works()

    def watched(path, on_gpu):
        session = real(path, on_gpu and gpu)
        run = session.run

        def noting(names, feed):
            shapes[session].update(blob.shape for blob in feed.values())
            return run(names, feed)

        session.run = noting
        return session

    monkeypatch.setattr(ort_session, "ort_session", watched)
    group = cv2.imread(str(group_photo))
    photos = [cv2.resize(group, None, fx=scale, fy=scale) for scale in (0.4, 0.9, 1.3, 1.9)]
    jobs = [Job(portrait), *(Job(photo, every_face=True) for photo in photos)]
    found = Engine(str(pack), "cuda").analyse_batch(jobs)
    assert len(shapes) <= 5 and all(len(own) == 1 for own in shapes.values())
    for ours, cpu in zip(found, load_engine(device="cpu").analyse(jobs), strict=True):
        pairs = list(zip(ours.faces, cpu.faces, strict=True))
        assert min(unit(a.template) @ unit(b.template) for a, b in pairs) > 0.97


def test_a_gpu_that_cannot_run_a_convolution_is_not_used(monkeypatch):
    def without_cudnn(model, on_gpu):
        def run(*_):
            if "Conv" in [node.op_type for node in onnx.load_from_string(model).graph.node]:
                raise Exception("cuDNN is unavailable")

        return SimpleNamespace(run=run)

    monkeypatch.setattr(libraries, "cuda_driver", lambda: SimpleNamespace(cuInit=lambda _: 0))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(ort_session, "ort_session", without_cudnn)
    uncached = ort_session._convolution_problem.__wrapped__
    monkeypatch.setattr(ort_session, "_convolution_problem", uncached)
    assert "cuDNN is unavailable" in ort_session.cuda_problem()
    assert choose_runtime("auto") != "cuda"


@needs_gpu
def test_a_full_gpu_is_told_from_other_failures(pack, monkeypatch):
    monkeypatch.setitem(ort_session._CUDA_OPTIONS, "gpu_mem_limit", str(32 << 20))
    session = ort_session.CudaSession(pack / "scrfd_500m_bnkps.onnx")
    with pytest.raises(Exception) as raised:
        session.run(None, {"input.1": np.ones((8, 3, 1088, 1088), np.float32)})
    assert is_out_of_memory(raised.value)


def _analyse(photo):
    engine = load_engine()
    return engine.runtime == "cuda", len(next(engine.analyse([Job(photo)])).faces)


@needs_gpu
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_uses_the_cpu(portrait):
    assert _analyse(portrait) == (True, 1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_analyse, [portrait]).get(60) == (False, 1)

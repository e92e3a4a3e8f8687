"""FAISS on a GPU. Most of these use a stand-in for its GPU classes, and run anywhere."""

import gc
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
from support import ROOT, again, names, process, strangers

from aspecd_fr import Gallery, GalleryError, libraries
from aspecd_fr.search import gpu

PEOPLE = 2000
needs_gpu = pytest.mark.skipif(bool(gpu.faiss_gpu_problem()), reason="needs a GPU with faiss-gpu")
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "g"
    with Gallery(path, device="cpu") as gallery:
        gallery.enroll_templates(names(PEOPLE), strangers(PEOPLE))
    return path


@pytest.fixture(autouse=True)
def _as_a_large_gallery(monkeypatch):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", 0)


def finds_everyone(gallery):
    matches = gallery.search_templates(again(strangers(PEOPLE))[::20])
    return [match.person for match in matches] == names(PEOPLE)[::20]


@pytest.fixture
def card(monkeypatch):
    """Like the real classes, these end a forked process that uses them."""
    card = SimpleNamespace(resources=[], values=0, most=10**9, pid=os.getpid())

    class Resources:
        def __init__(self):
            self.in_use = threading.Lock()
            card.resources.append(self)

        def setTempMemory(self, size):
            assert size < 1 << 30

    class Flat:
        def __init__(self, resources, length, config):
            self.resources, self.index = resources, faiss.IndexFlatIP(length)

        def add(self, vectors):
            if card.values + vectors.size > card.most:
                raise RuntimeError("alloc fail")
            card.values += vectors.size
            self.index.add(vectors.astype(np.float16))

        def search(self, probes, count):
            if os.getpid() != card.pid:
                os._exit(134)
            assert self.resources.in_use.acquire(blocking=False), "two threads at once"
            found = self.index.search(probes, count)
            self.resources.in_use.release()
            return found

        def __del__(self):
            if os.getpid() != card.pid:
                os._exit(134)
            card.values -= self.index.ntotal * self.index.d

    monkeypatch.setattr(faiss, "StandardGpuResources", Resources, raising=False)
    monkeypatch.setattr(faiss, "GpuIndexFlatConfig", SimpleNamespace, raising=False)
    monkeypatch.setattr(faiss, "GpuIndexFlatIP", Flat, raising=False)
    monkeypatch.setattr(libraries, "cuda_starts", lambda: os.getpid() == card.pid)
    monkeypatch.setattr(gpu, "_TRIAL", "")
    monkeypatch.setattr(gpu, "_trial_problem", gpu._trial_problem.__wrapped__)
    return card


def test_each_gallery_has_gpu_resources_of_its_own(path, card):
    with Gallery(path) as first, Gallery(path) as second, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(finds_everyone, [first, second] * 2))
        assert len(card.resources) == 2 and card.values > 0
    del first, second
    gc.collect()
    assert card.values == 0


@pytest.mark.parametrize(("megabytes", "most"), [("4096", 1000), ("0", 10**9)])
def test_a_full_or_forbidden_gpu_leaves_the_search_to_the_cpu(
    path, card, monkeypatch, megabytes, most
):
    monkeypatch.setenv("ASPECD_FR_SEARCH_GPU_MB", megabytes)
    card.most = most
    with Gallery(path, device="cuda") as gallery:
        assert finds_everyone(gallery) and card.values == 0


def test_no_more_than_the_allowance_is_used(card, monkeypatch):
    monkeypatch.setenv("ASPECD_FR_SEARCH_GPU_MB", "1")
    codes, found = np.zeros(3000, [("fine", "i1", 100), ("step", "f4")]), gpu.find_gpu("cuda")
    first = found.scan(codes)
    assert first and found.scan(codes) is None
    del first
    assert found.scan(codes)


def test_a_card_that_aborts_faiss_is_not_used(path, card, monkeypatch):
    monkeypatch.setattr(gpu, "_TRIAL", "import os; os.write(2, b'no kernel image'); os._exit(134)")
    with Gallery(path) as gallery:
        assert finds_everyone(gallery) and not card.resources
    with Gallery(path, device="cuda") as gallery, pytest.raises(GalleryError, match="no kernel"):
        finds_everyone(gallery)


@needs_fork
@pytest.mark.parametrize("kind", ["card", pytest.param("real", marks=needs_gpu)])
def test_a_forked_child_searches_on_the_cpu(path, request, kind):
    if kind == "card":
        request.getfixturevalue("card")

    def child():
        assert finds_everyone(gallery)
        gc.collect()

    with Gallery(path) as gallery:
        assert finds_everyone(gallery)
        forked = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        forked.start()
        forked.join(30)
        assert forked.exitcode == 0 and finds_everyone(gallery)


@needs_gpu
def test_a_real_gpu_finds_everyone(path):
    with Gallery(path, device="cuda") as gallery, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(finds_everyone, [gallery] * 4))


@needs_gpu
def test_a_real_card_without_kernels_is_not_used():
    without_kernels = os.environ | {"CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_PTX_JIT": "1"}
    code = "from aspecd_fr.search.gpu import *; print(find_gpu('auto'), faiss_gpu_problem())"
    ran = process(sys.executable, "-c", code, env=without_kernels, cwd=ROOT)
    assert ran.code == 0 and ran.out.startswith("None a trial search")

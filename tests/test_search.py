"""The search engine, against brute force."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
from support import again, names, strangers

from aspecd_fr import Gallery, GalleryError, Protector
from aspecd_fr.search.codes import Coder
from aspecd_fr.templates import unit

PEOPLE = 9000


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "g"
    with Gallery(path) as gallery:
        gallery.enroll_templates(names(PEOPLE), strangers(PEOPLE))
        gallery.forget(*names(PEOPLE)[1:3000:2])
        gallery.tighten(names(PEOPLE)[::900], "age")
    return path


@pytest.fixture
def coded(monkeypatch):
    """As a large gallery is searched: through codes, in several shards, with short lists."""
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", 0)
    monkeypatch.setattr("aspecd_fr.search.coded._BLOCKS_A_SHARD", 3)
    monkeypatch.setattr("aspecd_fr.search.coded._SHORTLIST", 64)


@pytest.fixture(scope="module")
def exact(path):
    """Probes, with what an exact search gives for them."""
    probes = np.r_[again(strangers(PEOPLE)[::60], noise=1.2), strangers(150, seed=3)]
    with Gallery(path, device="cpu") as gallery:
        return probes, gallery.search_templates(probes, top=3)


def agreement(gallery, exact):
    probes, expected = exact
    matches = gallery.search_templates(probes, top=3)
    assert [match.person for match in matches] == [match.person for match in expected]
    pairs = zip(matches, expected, strict=True)
    return np.mean([ours.candidates[0].person == true.candidates[0].person for ours, true in pairs])


def test_an_exact_search_is_brute_force(path):
    probe = strangers(1, seed=3)
    with Gallery(path) as gallery:
        (match,) = gallery.search_templates(probe, top=1000)
        records = [record for page in gallery._parts.register.pages() for record in page]
    protected = {p: np.asarray(Protector(p)(probe[0])) for p in {r.suppress for r in records}}
    scores = {r.name: float(np.asarray(r.template) @ protected[r.suppress]) for r in records}
    assert all(abs(c.score - scores[c.person]) < 1e-4 for c in match.candidates)
    assert set(sorted(scores, key=scores.get)[-900:]) <= {c.person for c in match.candidates}


def test_codes_find_what_brute_force_does(path, exact, coded):
    with Gallery(path, device="cpu") as gallery:
        assert agreement(gallery, exact) >= 0.99
        assert len(gallery.search_templates(exact[0][0], top=1000)[0].candidates) == 1000


@pytest.mark.parametrize(("length", "axes"), [(512, 166), (512, 512), (48, 7), (16, 1)])
def test_fine_codes_keep_scores_whatever_the_axes(length, axes):
    generator = np.random.default_rng(axes)
    basis = np.linalg.qr(generator.normal(size=(length, axes)))[0]
    templates = unit(generator.normal(size=(200, axes)) @ basis.T)
    coder = Coder.from_bytes(Coder.for_axes(basis / axes**0.5).to_bytes())
    codes = coder.fields(coder.encode(templates))
    estimates = codes["fine"] * codes["step"][:, None] @ (templates @ coder.basis).T
    assert np.abs(estimates - templates @ templates.T).max() < 0.008


def test_a_gpu_finds_what_the_cpu_does(path, exact, coded):
    if not faiss.get_num_gpus():
        pytest.skip("needs a GPU with faiss-gpu")
    with Gallery(path, device="cuda") as gallery, ThreadPoolExecutor(4) as pool:
        assert min(pool.map(agreement, [gallery] * 4, [exact] * 4)) >= 0.99


@pytest.fixture
def stand_in(monkeypatch):
    """FAISS's GPU classes, played on the CPU. It shows our use of them, not that they work."""
    gpu = SimpleNamespace(resources=[], values=0, most=10**9)

    class Resources:
        def __init__(self):
            self.in_use = threading.Lock()
            gpu.resources.append(self)

        def setTempMemory(self, size):
            assert size < 1 << 30

    class Flat:
        def __init__(self, resources, length, config):
            assert config.useFloat16
            self.resources, self.index = resources, faiss.IndexFlatIP(length)

        def add(self, vectors):
            if gpu.values + vectors.size > gpu.most:
                raise RuntimeError("alloc fail")
            gpu.values += vectors.size
            self.index.add(vectors.astype(np.float16))

        def search(self, probes, count):
            assert self.resources.in_use.acquire(blocking=False), "two threads at once"
            found = self.index.search(probes, count)
            self.resources.in_use.release()
            return found

        def __del__(self):
            gpu.values -= self.index.ntotal * self.index.d

    for name, value in (
        ("get_num_gpus", lambda: 1),
        ("StandardGpuResources", Resources),
        ("GpuIndexFlatConfig", SimpleNamespace),
        ("GpuIndexFlatIP", Flat),
    ):
        monkeypatch.setattr(faiss, name, value, raising=False)
    return gpu


def test_each_gallery_has_gpu_resources_of_its_own(path, exact, coded, stand_in):
    with Gallery(path) as first, Gallery(path) as second, ThreadPoolExecutor(4) as pool:
        assert min(pool.map(agreement, [first, second] * 2, [exact] * 4)) >= 0.99
        assert len(stand_in.resources) == 2 and stand_in.values > 0
    del first, second
    gc.collect()
    assert stand_in.values == 0


@pytest.mark.parametrize(("megabytes", "most"), [("1", 10**9), ("4096", 1 << 19), ("0", 0)])
def test_what_does_not_fit_the_gpu_is_scanned_on_the_cpu(
    path, exact, coded, stand_in, monkeypatch, megabytes, most
):
    monkeypatch.setenv("ASPECD_FR_SEARCH_GPU_MB", megabytes)
    stand_in.most = most
    with Gallery(path, device="cuda") as gallery:
        assert agreement(gallery, exact) >= 0.99
        assert 0 < stand_in.values <= 1 << 19 if most else not stand_in.resources


def test_cuda_is_not_quietly_given_up(path, monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 0)
    with Gallery(path, device="cuda") as gallery, pytest.raises(GalleryError, match="faiss-gpu"):
        gallery.search_templates(strangers(1))

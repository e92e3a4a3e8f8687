"""The search engine, against brute force."""

import numpy as np
import pytest
from support import again, names, strangers

from aspecd_fr import Gallery, Protector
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
    # Profiles compete by the rarity of their scores, so only within one is the order the cosine's.
    usual = [record.name for record in records if "age" not in record.suppress]
    assert set(sorted(usual, key=scores.get)[-900:]) <= {c.person for c in match.candidates}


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

"""The audit's attackers, intervals and error rates, against what is known to be there."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score, roc_curve
from support import again, labelled_set, names, noise, strangers

from aspecd_fr import Gallery, LabelledTemplates, Protector
from aspecd_fr.audit.attackers import trained_attacks
from aspecd_fr.audit.enrolling import enrolled
from aspecd_fr.audit.intervals import (
    Figure,
    auc_figure,
    rate_figure,
    suppression_rate,
    with_more_labels,
)
from aspecd_fr.audit.leakage import macro_auc, unbalanced_leaks
from aspecd_fr.audit.population import populations
from aspecd_fr.audit.recognition import error_rates, gallery_errors
from aspecd_fr.templates import unit
from aspecd_fr.training.labels import read_labelled


def crowd(templates, photos=1):
    """People of alternating gender. The rows are everyone's first photo, then their second."""
    count = len(templates) // photos
    labels = {"gender": np.tile(np.array(["f", "m"])[np.arange(count) % 2], photos)}
    people, sources = np.array(names(count) * photos), np.full(len(templates), "")
    return populations(LabelledTemplates(unit(templates), people, labels, sources), 0)[0]


def photos_of(people, photos, spread):
    return np.vstack([again(strangers(people), seed, spread) for seed in range(photos)])


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    raw, table = labelled_set(tmp_path_factory.mktemp("audit"), "test", 240, 1)
    return populations(read_labelled(np.load(raw), table, ["gender"]), 0)[0]


def test_nobody_is_in_two_folds(people):
    assert len(set(zip(people.people, people.folds, strict=True))) == 240
    assert np.bincount(people.folds, people.labels["gender"][:, 1]).tolist() == [90] * 4


def test_more_people_are_taken_before_more_photos():
    large = crowd(noise(20_000, length=4), photos=4)
    assert np.bincount(large.people).tolist() == [3] * 4000


def test_attackers_find_what_is_there_and_nothing_else(people):
    def leak(columns, scale=0):
        kept = np.where(np.isin(np.arange(96), columns), 1, scale).astype(np.float32)
        return unbalanced_leaks(people, unit(people.raw * kept))[1]["gender"]

    assert leak(range(28, 96)).auc.low == 0.5
    aucs = leak([*range(24), *range(28, 96)]).aucs  # the classes differ in covariance alone
    assert min(aucs["quadratic"], aucs["gaussian"]) > 0.9 and aucs["lookalikes"] > 0.75
    assert aucs["averaged lookalikes"] > aucs["lookalikes"]
    faint = leak(range(28, 96), scale=0.05).aucs
    assert faint["lookalikes"] < 0.65 and faint["gaussian"] > 0.9


def test_classes_that_agree_too_well_are_read():
    rows = unit(noise(400, length=60))
    for own in (slice(0, None, 2), slice(1, None, 2)):
        left, _, right = np.linalg.svd(rows[own] - rows[own].mean(axis=0), full_matrices=False)
        rows[own] = left @ right
    people = crowd(rows)
    assert unbalanced_leaks(people, people.raw)[0]["gender"].auc.low > 0.8


def test_the_modules_own_maps_are_an_attack():
    protector = Protector()
    module, male = protector.modules.module(protector.suppress), np.arange(600) % 2
    transport, (code,) = (
        module.core.transport,
        (c for c in module.core.codes if c.attribute == "gender"),
    )
    groups = (transport.groups.T @ code.cells).argmax(axis=0)
    # Faces that are unlike their group: no different by class, but sent through its map.
    faces = noise(600, length=transport.linear.shape[1])
    templates = np.einsum("nd,ndk->nk", faces, transport.linear[groups[male]]) @ module.shared_span
    members = np.eye(2, dtype=np.float32)[male]
    scores = trained_attacks(
        unit(templates[:16]), {"gender": members[:16]}, unit(templates), module
    )
    assert macro_auc(members, scores["gender", "maps"]) > 0.8


def test_a_leak_is_seldom_claimed_where_there_is_none():
    crowds = (crowd(noise(60, seed, 24)) for seed in range(60))
    aucs = [unbalanced_leaks(own, own.raw)[0]["gender"].auc for own in crowds]
    assert np.mean([auc.value for auc in aucs]) > 0.57  # which luck alone gives
    assert sum(auc.low > 0.5 for auc in aucs) <= 3


def test_a_small_audits_interval_holds_what_a_large_one_finds():
    rows = noise(3000, length=60)
    rows[::2] *= np.where(np.arange(60) % 2, 1.12, 0.88).astype(np.float32)
    large, *small = (
        unbalanced_leaks(people := crowd(part), people.raw)[0]["gender"].auc
        for part in (rows, *np.split(rows, 5))
    )
    assert np.mean([auc.value for auc in small]) < large.value - 0.04
    assert all(auc.low < large.value < auc.high for auc in small)


@given(st.floats(0.5, 1), st.integers(8, 3000), st.integers(8, 3000))
def test_fewer_people_never_narrow_an_interval(auc, few, more):
    small, large = (
        with_more_labels(auc_figure(auc, np.array([size, size]), 5), size)
        for size in (few, few + more)
    )
    assert 0.5 <= small.low <= large.low <= large.value <= large.high <= small.high <= 1


def test_harm_is_a_negative_suppression_rate():
    rate = suppression_rate(Figure(0.9, 0.88, 0.92), Figure(1, 0.98, 1))
    assert rate.value == -0.25 and rate.high < 0
    assert suppression_rate(Figure(0.55, 0.5, 0.9), Figure(0.5, 0.5, 0.9)) is None


def test_a_rate_is_as_sure_as_its_people_make_it():
    errors = np.arange(200) < 10
    single, wilson = (
        rate_figure(errors, np.ones(200)),
        binomtest(10, 200).proportion_ci(method="wilson"),
    )
    assert (single.low, single.high) == pytest.approx(wilson, abs=1e-5)
    assert rate_figure(25 * errors, np.full(200, 25)) == single  # the same faces fail every time
    assert rate_figure(np.zeros(20), np.full(20, 25)).high > 0.15


def test_aucs_and_error_rates_agree_with_scikit_learn():
    classes, scores = np.arange(90) % 3, np.random.default_rng(0).dirichlet([1] * 3, 90)
    members = np.vstack([np.eye(3)[classes], np.zeros((5, 3))])
    expected = roc_auc_score(classes, scores, multi_class="ovr")
    assert macro_auc(members, np.vstack([scores, np.ones((5, 3))])) == pytest.approx(expected)
    people, pairs = crowd(photos_of(80, 4, 2.5), 4), np.triu_indices(320, 1)
    same = (people.people[:, None] == people.people)[pairs]
    false, true, _ = roc_curve(same, (people.raw @ people.raw.T)[pairs])
    rates = error_rates(people.raw, people.people)
    assert rates["eer"].value == pytest.approx(false[np.argmin(abs(false + true - 1))], abs=0.005)
    assert rates["fnmr@1e-2"].value == pytest.approx(1 - np.interp(1e-2, false, true), abs=0.005)


def test_the_templates_and_the_misses_are_those_of_a_real_gallery(tmp_path):
    protector, people = Protector(), crowd(photos_of(60, 2, 1.1), 2)
    first, second = people.raw[::2], people.raw[1::2]
    with Gallery(tmp_path / "site.gallery") as gallery:
        gallery.enroll_templates(names(60), first)
        stored = [gallery.export(name)["template"] for name in names(60)]
    matches = [
        own @ protector(probe) >= protector.threshold(probe=probe)
        for own, probe in zip(stored, second, strict=True)
    ]
    assert np.allclose(stored, enrolled(protector, first, np.arange(60), 0).alone, atol=2e-3)
    errors = gallery_errors(protector, people, 0)
    assert errors["unsealed"].fnmr.value == pytest.approx(1 - np.mean(matches), abs=1e-5)
    assert errors["raw"].fnmr.value < errors["unsealed"].fnmr.value < 0.9
    assert sum(own.fnmr.value for own in errors["unsealed"].groups.values()) / 2 == pytest.approx(
        errors["unsealed"].fnmr.value, abs=1e-5
    )

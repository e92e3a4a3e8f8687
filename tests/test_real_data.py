"""The shipped modules, on people whom they were not fitted to."""

import json
import shlex
import sys

import numpy as np
import pytest
from support import COMMAND, ROOT, cli, process

from aspecd_fr import Entry, Gallery, Protector
from aspecd_fr.audit.recognition import error_rates
from aspecd_fr.thresholds.impostors import score_counts, share_above
from aspecd_fr.training.labels import demographic_groups, read_labelled


@pytest.fixture(scope="module")
def dev(shared):
    stem = shared / "templates" / "w600k_mbf"
    faces = read_labelled(np.load(stem / "dev.npy"), stem / "dev.csv", [])
    return {source: faces.take(faces.sources == source) for source in np.unique(faces.sources)}


def last_line(*words):
    ran = process(sys.executable, *words)
    assert ran.code == 0, ran.err
    return json.loads(ran.out.splitlines()[-1])


def test_leakage_by_the_independent_measure(shared):
    command = shlex.join([*COMMAND, "protect", "{in}", "{out}", "--no-balance"])
    figures = last_line(shared.parent / "bin" / "leakage", command)
    assert min(figures["sr_gender"], figures["sr_ethnicity"]) >= 0.65
    assert figures["fnmr@1e-2_ratio"] <= 1.6


@pytest.mark.parametrize(
    ("privacy", "most"), [("light", 0.015), ("standard", 0.022), ("strong", 0.03)]
)
def test_clear_photos_are_seldom_missed(shared, privacy, most):
    command = shlex.join([*COMMAND, "protect", "{in}", "{out}", "--privacy", privacy])
    assert last_line(shared.parent / "bin" / "misses", command)["missed"] <= most


@pytest.mark.parametrize("method", ["transport", "aspecd"])
@pytest.mark.parametrize(
    ("suppress", "privacy"),
    [
        ("ethnicity,gender", "standard"),
        ("gender", "light"),
        ("ethnicity", "standard"),
        ("age,ethnicity,gender", "strong"),
    ],
)
def test_false_match_rates_hold_in_each_population(dev, method, suppress, privacy):
    protect = Protector(suppress, method=method, privacy=privacy)
    for faces in dev.values():
        alike = score_counts(
            np.asarray(protect(faces.templates)), faces.people, demographic_groups(faces)
        )[0]
        for rate in (1e-2, 1e-3, 1e-4):
            assert share_above(alike, protect.threshold(rate)) <= 1.5 * rate


@pytest.mark.parametrize("method", ["transport", "aspecd"])
def test_profiles_and_raw_templates_compare_directly(dev, method):
    faces = dev["bfw"].take(np.arange(0, len(dev["bfw"]), 3))
    both = np.asarray(Protector(method=method)(faces.templates))
    for other in ("none", "gender", "ethnicity"):
        others = np.asarray(Protector(other, method=method)(faces.templates))
        assert error_rates(both, faces.people, others)["eer"].value < 0.12


def test_search_holds_its_rate_in_each_population(dev, tmp_path):
    named = searches = 0
    for source, faces in dev.items():
        people, first = np.unique(faces.people, return_index=True)
        absent = ~np.isin(faces.people, people[::2])
        # Who is who is model-labelled, so a raw score this high is one person under two names.
        absent &= (faces.templates @ faces.templates[first[::2]].T).max(axis=1) < 0.45
        with Gallery(tmp_path / source) as gallery:
            gallery.enroll_templates(people[::2], faces.templates[first[::2]])
            matches = gallery.search_templates(faces.templates[absent], top=1)
        named += sum(match.person is not None for match in matches)
        searches += len(matches)
    assert named <= 1.5e-3 * searches  # only a handful of events is expected


def test_lfw_pairs(shared):
    ran = cli("verify", "--pairs", shared / "lfw" / "pairs.csv", "--json")
    truths = [
        line.endswith(",1") for line in (shared / "lfw/pairs.csv").read_text().splitlines()[1:]
    ]
    right = [line["match"] is truth for line, truth in zip(ran.lines, truths, strict=True)]
    assert np.mean(right) >= 0.985


def test_lfw_search(shared, tmp_path):
    folders = [sorted(folder.iterdir()) for folder in sorted((shared / "lfw/photos").iterdir())]
    pairs = [photos[:2] for photos in folders if len(photos) > 1]
    with Gallery(tmp_path / "g") as gallery:
        list(gallery.enroll_many(Entry(first.parent.name, first) for first, _ in pairs[::2]))
        central = [
            min(faces, key=lambda face: abs(np.reshape(face.box, (2, 2)).mean(axis=0) - 125).sum())
            for faces in gallery.search_many([second for _, second in pairs])
        ]
    known = list(zip(central[::2], (first.parent.name for first, _ in pairs[::2]), strict=True))
    assert np.mean([match.candidates[0].person == name for match, name in known]) >= 0.97
    assert np.mean([match.person == name for match, name in known]) >= 0.88
    assert sum(match.person is not None for match in central[1::2]) <= 1


def test_lfw_enrolment_refuses_little(shared, tmp_path):
    lines = cli("enroll", tmp_path / "g", shared / "lfw" / "photos", "--json").lines
    assert sum(line["status"] == "skipped" for line in lines) <= 0.01 * len(lines)


def test_the_rate_holds_for_children_and_for_damage_that_no_fit_has_seen(shared):
    script, photos = ROOT / "benchmarks" / "recognition.py", shared / "lfw" / "photos"
    figures = last_line(script, shared, "kinds", 110, "--photos", photos)
    plain, cosine, following, _, _ = np.array(list(figures.values())).T  # in 10,000 pairs
    assert np.median(plain) > 300 and np.median(cosine) < np.median(plain) / 4
    assert np.median(following) <= 1.2 and following.mean() < 3

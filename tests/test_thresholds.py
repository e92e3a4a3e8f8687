"""Thresholds that follow the face. test_real_data.py checks the rates themselves."""

import cv2
import numpy as np
import pytest
from support import RELEASED, again, cli, names, strangers

import aspecd_fr
from aspecd_fr import Entry, Gallery, Protector
from aspecd_fr.faces.engine import Job, load_engine
from aspecd_fr.training.spoiling import spoilt_job

COVERED = 914  # a kind of damage: a mask and dark glasses


@pytest.fixture(scope="module")
def faces(people):
    """Six people's raw templates: as they are, and behind the same mask and dark glasses."""
    photos = sorted(people.glob("*/a.jpg"))
    jobs = [*map(Job, photos), *(spoilt_job(photo, COVERED) for photo in photos)]
    return np.split(np.array([own.faces[0].template for own in load_engine().analyse(jobs)]), 2)


@pytest.mark.parametrize(
    "options", [{}, {"modules": RELEASED["0.1"]}, {"suppress": "age,ethnicity,gender"}]
)
def test_covered_strangers_score_high_and_do_not_match(faces, options):
    (clear, covered), protect = faces, Protector(**options)
    pairs = [(a, b) for a in range(6) for b in range(a)]
    assert max(Protector("none").compare(covered[a], covered[b]).score for a, b in pairs) > 0.4
    for form in (lambda row: row, protect, lambda row: np.array(protect(row), np.float16)):
        results = [protect.compare(form(covered[a]), form(covered[b])) for a, b in pairs]
        assert not any(results) and np.mean([own.threshold for own in results]) > 0.6
        assert protect.compare(form(clear[0]), form(clear[1])).threshold < 0.42
    assert (
        protect.threshold(probe=clear[0])
        < protect.threshold()
        < protect.threshold(1e-4, covered[0])
    )


def test_a_search_shows_the_threshold_of_each_face(faces, tmp_path):
    clear, covered = faces
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(4), np.r_[clear[:1], covered[1:4]])
        ordinary, *poor = gallery.search_templates(np.r_[clear[:1], covered[4:]])
        assert gallery.duplicates() == []
    assert ordinary.person == "p0" and ordinary.threshold < 0.4
    assert all(match.person is None and match.threshold > 0.6 for match in poor)


def test_a_face_that_cannot_be_judged_is_skipped(portrait, tmp_path, monkeypatch):
    for module in ("verification", "gallery.matching"):
        monkeypatch.setattr(f"aspecd_fr.{module}.UNJUDGEABLE", 0.03)
    covered = cv2.imread(str(portrait))
    (face,) = next(load_engine().analyse([Job(portrait)])).faces
    x1, y1, x2, y2 = face.box
    cv2.rectangle(covered, (x1, (y1 + y2) // 2), (x2, y2), (200, 180, 120), -1)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll("a", portrait)
        assert [match.code for match in gallery.search([portrait, covered])] == [None, "poor_face"]
        for verify in (aspecd_fr.verify, lambda _, photo: gallery.verify("a", photo)):
            with pytest.raises(aspecd_fr.PhotoError, match="too poor"):
                verify(portrait, covered)


def test_info_says_which_photos_each_miss_rate_is_for(tmp_path):
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(20), again(strangers(20)))
        (profile,) = gallery.info()["profiles"]
    assert profile["miss_rate_of_clear_photos"] < 0.1 < profile["expected_miss_rate"]
    assert "clear photos" in cli("info", tmp_path / "g").out


def test_reenrolling_keeps_photos_that_passed_before(people, tmp_path, monkeypatch):
    entries = [Entry("a", people / "p0" / "a.jpg"), Entry("a", people / "p0" / "b.jpg")]
    with (
        Gallery(tmp_path / "old", modules=RELEASED["0.1"]) as old,
        Gallery(tmp_path / "new") as new,
    ):
        old.enroll_many(entries)
        monkeypatch.setattr("aspecd_fr.gallery.fusion.least_score", lambda *_: 0.999)
        results = new.reenroll(old, [*entries, Entry("a", people / "p1" / "a.jpg")])
    assert [result.status for result in results] == ["enrolled", "enrolled", "skipped"]

"""One suite, run against both stores."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support import again, cli, names, other_recogniser, strangers

from aspecd_fr import AspecdError, Entry, Gallery, GalleryError, InputError, Protector
from aspecd_fr.templates import unit


def profiles(gallery):
    return {about.person: about.suppress for about in gallery.people()}


def test_photos_from_enrolment_to_erasure(place, people, group_photo, portrait):
    with Gallery(place) as gallery:
        for number, suppress in enumerate([None, "gender", ["age"], "ethnicity"]):
            (result,) = gallery.enroll(f"p{number}", people / f"p{number}" / "b.jpg", suppress)
            assert result.status == "enrolled"
        assert [match.person for match in gallery.search(group_photo)] == [*names(4), None, None]
        (stranger,) = gallery.search(portrait, top=3)
        assert stranger.person is None and len(stranger.candidates) == 3
        results = gallery.enroll("p0", [people / "p0" / "b.jpg", people / "p0" / "a.jpg", b"x"])
        assert [result.status for result in results] == ["unchanged", "enrolled", "skipped"]
        assert gallery.forget("p1", "nobody") == ["p1"]
        assert gallery.search(group_photo)[1].person is None
        assert [(about.person, about.photos) for about in gallery.people()][:2] == [
            ("p0", 2),
            ("p2", 1),
        ]


def test_someone_elses_photo_is_no_way_in(place, people):
    own, other = sorted((people / "p0").iterdir()), people / "p3" / "a.jpg"
    with Gallery(place) as gallery:
        assert [r.status for r in gallery.enroll("a", [other, *own])] == [
            "skipped",
            *["enrolled"] * 2,
        ]
        assert "does not look like" in gallery.enroll("a", other)[0].reason
        assert all("different people" in r.reason for r in gallery.enroll("b", [own[0], other]))
        assert gallery.search(other)[0].person is None and "b" not in gallery


def test_consent_only_grows(place):
    raw = strangers(2)
    with Gallery(place) as gallery:
        gallery.enroll_templates(["a", "b"], raw, "gender")
        (result,) = gallery.enroll_templates(["a"], raw[:1], "age")
        assert result.status == "tightened" and "forget and new photos" in result.reason
        gallery.tighten("b", "ethnicity")
        assert profiles(gallery) == {"a": ("age", "gender"), "b": ("ethnicity", "gender")}
        for person, row in zip("ab", raw, strict=True):
            record = gallery.export(person)
            assert np.allclose(record["template"], Protector(record["suppress"])(row), atol=1e-3)
        with pytest.raises(InputError, match="'none' is refused"):
            gallery.enroll_templates(["c"], raw[:1], "none")


@pytest.mark.parametrize("strip", [lambda rows: rows, np.array], ids=["marked", "bare"])
def test_protected_templates_are_neither_raw_nor_protected_twice(place, strip):
    raw = strangers(3)
    with Gallery(place) as gallery:
        gallery.enroll_templates(["a"], strip(Protector("gender")(raw[:1])))
        gallery.enroll_templates(["b"], strip(Protector("gender")(raw[1:2])), "age")
        gallery.enroll_templates(["c"], raw[2:])
        assert list(profiles(gallery).values()) == [
            ("gender",),
            ("age", "gender"),
            ("ethnicity", "gender"),
        ]
        for probes in (raw, strip(Protector("gender")(raw)), strip(Protector()(raw))):
            matches = gallery.search_templates(probes)
            assert [match.person for match in matches] == ["a", "b", "c"]
            assert min(match.candidates[0].score for match in matches) > 0.9


def test_names_stay_text(place):
    odd = ["007", "NA", "'); DROP TABLE people; --", "%s", "李", "Zoë"]
    with Gallery(place) as gallery:
        gallery.enroll_templates(odd, strangers(6))
        assert list(profiles(gallery)) == odd
        assert gallery.forget("Zoe\u0308", odd[2]) == ["Zoë", odd[2]]


def test_bad_input_changes_nothing(place):
    with Gallery(place) as gallery:
        with pytest.raises(InputError, match="2 names, but 3 templates"):
            gallery.enroll_templates(["a", "b"], strangers(3))
        with pytest.raises(InputError, match=r"row 1.*empty"):
            gallery.enroll_templates(["a", " "], strangers(2))
        with pytest.raises(InputError, match="1 consents, but 2 templates"):
            gallery.enroll_templates(["a", "b"], strangers(2), consents=["age"])
        with pytest.raises(InputError, match="3 consents, but 2 templates"):
            gallery.enroll_templates(["a", "b"], strangers(2), consents=iter(["age"] * 3))
        assert len(gallery) == 0 and gallery.search_templates(strangers(1))[0].candidates == ()


def test_options_that_conflict_are_refused(place, pack, tmp_path, portrait):
    Gallery(place, method="aspecd").close()
    with Gallery(place) as gallery:
        assert gallery.info()["method"] == "aspecd"
    Protector().save(tmp_path / "other")
    for options, cause in (
        ({"method": "transport"}, "method aspecd"),
        ({"modules": tmp_path / "other"}, "other modules"),
        ({"pack": "buffalo_l"}, "w600k_mbf.*not w600k_r50"),
    ):
        with pytest.raises(AspecdError, match=cause):
            Gallery(place, **options)
    other = other_recogniser(pack, tmp_path / "pack")
    cli("search", place, portrait, "--pack", other).refused("w600k_mbf", "not other")


def test_thresholds_rise_with_size_and_with_alikeness(new_place):
    family = 0.75 * strangers(1, seed=9)
    with Gallery(new_place()) as varied, Gallery(new_place()) as alike:
        thresholds = []
        for start, stop in ((0, 10), (10, 100), (100, 1000)):
            varied.enroll_templates(names(1000)[start:stop], strangers(1000)[start:stop])
            thresholds.append(varied.info()["profiles"][0]["threshold"])
        assert thresholds == sorted(set(thresholds))
        # One person under two names is no reason to tighten.
        varied.enroll_templates(names(300, "twin"), again(strangers(300)))
        assert varied.info()["profiles"][0]["threshold"] < thresholds[-1] + 0.02
        alike.enroll_templates(names(1000), strangers(1000) + family)
        matches = alike.search_templates(strangers(500, seed=5) + family, top=1)
        assert sum(match.candidates[0].score > thresholds[-1] for match in matches) > 100
        assert sum(match.person is not None for match in matches) <= 3


def test_readers_see_others_changes_and_never_the_forgotten(place):
    raw, forgotten, done = strangers(60), [], threading.Event()

    def write(start):
        with Gallery(place) as own:
            for row in range(start, 60, 2):
                own.enroll_templates([f"p{row}"], raw[[row]])
                assert reader.search_templates(raw[row])[0].person == f"p{row}"
                if row % 6 == 0:
                    forgotten.extend(own.forget(f"p{row}"))

    def read():
        while not done.is_set():
            gone = set(forgotten)
            assert not gone & {
                c.person for c in reader.search_templates(raw[0], top=60)[0].candidates
            }

    with Gallery(place) as reader, ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            list(pool.map(write, (0, 1)))
        finally:
            done.set()
        reading.result()
        assert set(profiles(reader)) == {f"p{row}" for row in range(60) if row % 6}


def test_calibration_follows_turnover(place):
    family = 0.75 * strangers(1, seed=9)
    probes = strangers(300, seed=5) + family
    with Gallery(place) as gallery, Gallery(place) as running:
        gallery.enroll_templates(names(600), strangers(600))
        before = running.search_templates(probes[0])[0].threshold
        gallery.forget(*names(600))
        gallery.enroll_templates(names(600, "alike"), strangers(600, seed=2) + family)
        matches = running.search_templates(probes, top=1)
        assert sum(match.candidates[0].score > before for match in matches) > 50
        assert sum(match.person is not None for match in matches) <= 3


def test_calls_do_their_work_without_a_loop(new_place, people):
    entries = [Entry(name, people / name / "a.jpg") for name in names(2)]
    with Gallery(new_place()) as old, Gallery(new_place()) as new:
        told = []
        old.enroll_many(entries, report=lambda result: told.append(result.person in old))
        old.enroll_templates(["c"], strangers(1), consents=["age"])
        new.reenroll(old, entries)
        assert (len(old), len(new), told) == (3, 2, [True, True])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("exact_up_to", [0, 1000])
def test_a_gallery_serves_both_sides_of_a_fork(place, monkeypatch, exact_up_to):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", exact_up_to)
    raw = strangers(103)

    def serve(row):
        gallery.enroll_templates([f"p{row}"], raw[row])
        for _ in range(5):
            found = [match.person for match in gallery.search_templates(raw[: row + 1])]
            assert found[:100] == names(100) and found[row] == f"p{row}"
        gallery.close()

    with Gallery(place) as gallery:
        gallery.enroll_templates(names(100), raw[:100])
        gallery.search_templates(raw)
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=serve, args=[row], daemon=True) for row in (100, 101, 102)]
        for child in children:
            child.start()
        for child in children:
            assert gallery.search_templates(raw[7])[0].person == "p7"
            child.join(60)
        assert [child.exitcode for child in children] == [0, 0, 0]
        assert [match.person for match in gallery.search_templates(raw)] == names(103)


def test_a_slow_scan_holds_up_no_other_search(place, monkeypatch):
    from aspecd_fr.search import coded

    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", 0)
    scan, started, go_on = coded._scan, threading.Event(), threading.Event()

    def slow_the_first_time(*given):
        if not started.is_set():
            started.set()
            assert go_on.wait(30)
        return scan(*given)

    monkeypatch.setattr(coded, "_scan", slow_the_first_time)
    raw = strangers(3)
    with Gallery(place) as gallery, ThreadPoolExecutor() as pool:
        started.set()
        gallery.enroll_templates(names(3), raw)
        started.clear()
        slow = pool.submit(gallery.search_templates, raw[0])
        assert started.wait(30)
        gallery.forget("p0")
        assert gallery.search_templates(raw[1])[0].person == "p1"
        go_on.set()
        assert slow.result()[0].person is None


def test_copying_there_and_back(place, tmp_path):
    raw = strangers(30)
    with Gallery(tmp_path / "first") as first:
        first.enroll_templates(names(30) + names(5), np.r_[raw, again(raw[:5])], "gender")
        first.tighten(names(9), "age")
        first.forget("p3")
        assert first.copy_to(place) == 29
        with pytest.raises(GalleryError, match="never overwritten"):
            first.copy_to(place)
        assert cli("copy", place, tmp_path / "last").code == 0
        with Gallery(tmp_path / "last") as last:
            assert list(last.people()) == list(first.people())
            assert all(last.export(name) == first.export(name) for name in profiles(first))
            assert last.search_templates(raw) == first.search_templates(raw)
            assert last.enroll_templates(["p20"], raw[20], "gender")[0].status == "unchanged"


def test_a_copy_that_was_cut_short_is_not_a_gallery(place, tmp_path, monkeypatch):
    with Gallery(tmp_path / "first") as first:
        first.enroll_templates(names(5), strangers(5))
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("aspecd_fr.gallery.calibration.Calibration.save", lambda _: 1 / 0)
            first.copy_to(place)
        cli("list", place).refused("cut short")
        first.forget("p0")
        assert first.copy_to(place) == 4
    with Gallery(place) as copy:
        assert list(profiles(copy)) == names(5)[1:]


def test_moving_to_other_modules_keeps_consent(place, people, tmp_path):
    with Gallery(tmp_path / "old", method="aspecd") as old:
        entries = [
            Entry(f"p{n}", people / f"p{n}" / "a.jpg", "age" if n else None) for n in range(3)
        ]
        old.enroll_many([*entries, Entry("absent", people / "p5" / "a.jpg")])
        old.forget("p2")
    ran = cli("reenroll", tmp_path / "old", place, people, "--json")
    assert ran.code == 3
    assert [line["person"] for line in ran.lines if "no usable photo" in str(line["reason"])] == [
        "absent"
    ]
    with Gallery(place) as new:
        assert profiles(new) == {"p0": ("ethnicity", "gender"), "p1": ("age",)}
        assert new.info()["method"] == "transport"


@pytest.mark.parametrize("exact_up_to", [0, 4])
def test_against_a_dictionary(new_place, monkeypatch, exact_up_to):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", exact_up_to)
    faces = strangers(8)
    person, photo = st.integers(0, 7), st.integers(0, 2)
    consent = st.sets(st.sampled_from(["age", "ethnicity", "gender"]), min_size=1)

    def template(who, which):
        return again(faces, which)[who]

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.place, self.model = new_place(), {}
            self.writer, self.reader = Gallery(self.place), Gallery(self.place)

        def teardown(self):
            self.writer.close()
            self.reader.close()

        @rule(who=person, which=photo, suppress=consent)
        def enrol(self, who, which, suppress):
            photos, profile = self.model.setdefault(str(who), (set(), set()))
            (result,) = self.writer.enroll_templates(str(who), template(who, which), suppress)
            known = "unchanged" if suppress <= profile else "tightened"
            assert result.status == (known if which in photos else "enrolled")
            photos.add(which)
            profile |= suppress

        @rule(who=person, suppress=consent)
        def tighten(self, who, suppress):
            assert len(self.writer.tighten(str(who), suppress)) == (str(who) in self.model)
            self.model.get(str(who), (set(), set()))[1].update(suppress)

        @rule(who=person)
        def forget(self, who):
            assert bool(self.writer.forget(str(who))) == bool(self.model.pop(str(who), None))

        @rule()
        def reopen(self):
            self.writer.close()
            self.writer = Gallery(self.place)

        @rule(who=person)
        def search(self, who):
            (match,) = self.reader.search_templates(faces[who], top=8)
            expected = {}
            for name, (photos, profile) in self.model.items():
                protect = Protector(profile)
                fused = unit(protect([template(int(name), which) for which in photos]).sum(axis=0))
                expected[name] = pytest.approx(float(fused @ protect(faces[who])), abs=0.005)
            assert {c.person: c.score for c in match.candidates} == expected
            assert match.person == (str(who) if str(who) in self.model else None)

        @invariant()
        def lists_agree(self):
            listed = {p.person: (p.photos, set(p.suppress)) for p in self.reader.people()}
            assert listed == {name: (len(own[0]), own[1]) for name, own in self.model.items()}
            assert len(self.reader) == len(self.model)

    run_state_machine_as_test(Machine, settings=settings(max_examples=6, stateful_step_count=40))


def test_what_is_not_a_name_is_refused(place):
    with Gallery(place) as gallery:
        gallery.enroll_templates(np.array([7]), strangers(1))
        for wrong in (["7"], next(gallery.people()), 7.0):
            with pytest.raises(InputError, match="name is text"):
                gallery.forget(wrong)
        assert gallery.forget(7) == ["7"]

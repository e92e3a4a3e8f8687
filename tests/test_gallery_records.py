"""Checking a claim, correcting records, and finding duplicates, on both stores."""

import time
from datetime import date, timedelta

import numpy as np
import pytest
from support import again, cli, names, strangers, write_csv

from aspecd_fr import Entry, Gallery, InputError, PhotoError, Protector

TODAY = date.today()
YESTERDAY, NEXT_YEAR = TODAY - timedelta(1), TODAY + timedelta(365)


def refusal(call, *given):
    with pytest.raises(InputError) as raised:
        call(*given)
    return raised.value.code


def found(gallery, templates):
    return [match.person for match in gallery.search_templates(templates)]


@pytest.fixture
def later(monkeypatch):
    """Call it to put the clock on by an hour."""
    clock = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: clock() + 3600)


def test_a_claimed_identity_is_checked(place, people, group_photo):
    own, other = people / "p0/b.jpg", people / "p1/b.jpg"
    with Gallery(place) as gallery:
        gallery.enroll("p0", people / "p0/a.jpg", "age")
        gallery.enroll("gone", people / "p1/a.jpg", expires=YESTERDAY)
        result = gallery.verify("p0", own)
        assert result.match and result.score > 0.7 and not gallery.verify("p0", other)
        assert result.threshold == Protector("age").judge(0, 0, None).threshold
        assert gallery.verify("p0", own, fmr=1e-8).threshold > result.threshold
        assert refusal(gallery.verify, "nobody", own) == "not_enrolled"
        assert refusal(gallery.verify, "gone", other) == "expired"
        with pytest.raises(PhotoError):
            gallery.verify("p0", b"x")
    claim = "--gallery", place, "--person", "p0", "--json"
    runs = [cli("verify", photo, *claim) for photo in (own, other, group_photo)]
    assert [(ran.code, ran.lines[0]["match"]) for ran in runs] == [(0, True), (1, False), (2, None)]
    assert set(runs[0].lines[0]) >= {"first", "second", "score", "threshold", "match", "reason"}
    assert cli("verify", group_photo, "--face", 1, *claim).code == 0
    cli("verify", own, "--gallery", place).refused("--person")


def test_renaming_keeps_all_but_the_name(place, later):
    raw = strangers(2)
    with Gallery(place) as gallery, Gallery(place) as running:
        gallery.enroll_templates(["jhon", "b"], raw, "age", expires=NEXT_YEAR)
        before = gallery.export("jhon")
        assert found(running, raw) == ["jhon", "b"]
        later()
        assert cli("rename", place, "jhon", "john", "--json").lines[0]["uid"] == before["uid"]
        after = gallery.export("john")
        assert {key for key in before if before[key] != after[key]} == {"person", "updated"}
        assert found(running, raw) == ["john", "b"]
        assert refusal(gallery.rename, "john", "b") == "already_enrolled"
        assert refusal(gallery.person, "jhon") == "not_enrolled"
        results = gallery.enroll_templates(["jhon", "b"], raw, "age")
        assert [result.code for result in results] == ["renamed", None]
        assert gallery.rename("john", "jhon").person == "jhon"


def test_merging_keeps_the_stricter_terms_and_the_first_date(place, later):
    raw = strangers(2)
    with Gallery(place) as gallery:
        gallery.enroll_templates("first", raw[0], "gender", expires=NEXT_YEAR)
        first = gallery.person("first")
        later()
        (result,) = gallery.enroll_templates("second", again(raw[:1]), "age")
        assert result.resembles == "first"
        assert gallery.enroll_templates("other", raw[1])[0].resembles is None
        (pair,) = cli("duplicates", place, "--json").lines
        assert (pair["first"], pair["second"]) == ("first", "second") and pair["score"] > 0.6
        assert refusal(gallery.merge, "first", "other") == "different_people"
        assert refusal(gallery.merge, "first", "first") == "bad_input"
        assert cli("merge", place, "second", "first").code == 0
        merged = gallery.person("second")
        assert (merged.suppress, merged.photos) == (("age", "gender"), 2)
        assert (merged.enrolled, merged.expires) == (first.enrolled, NEXT_YEAR)
        both = np.asarray(Protector("age,gender")(np.r_[raw[:1], again(raw[:1])])).sum(axis=0)
        assert both @ gallery.export("second")["template"] > 0.999 * np.linalg.norm(both)
        assert found(gallery, raw) == ["second", "other"] and gallery.duplicates() == []


def test_replacing_frees_a_record_from_a_wrong_first_photo(place, people, later):
    wrong, right = people / "p3/a.jpg", sorted((people / "p0").iterdir())
    with Gallery(place) as gallery:
        gallery.enroll("a", wrong, "age")
        before = gallery.person("a")
        later()
        assert {result.code for result in gallery.enroll("a", right, "age")} == {"not_them"}
        assert gallery.enroll("a", b"x", "age", replace=True)[0].code == "not_a_photo"
        assert gallery.person("a") == before
        words = "enroll", place, *right, "--person", "a", "--suppress", "age", "--replace", "--json"
        for status in ("enrolled", "unchanged"):
            assert [line["status"] for line in cli(*words).lines] == [status] * 2
        after = gallery.person("a")
        assert (after.enrolled, after.suppress, after.uid) == (
            before.enrolled,
            ("age",),
            before.uid,
        )
        assert (
            after.photos == 2 and gallery.verify("a", right[0]) and not gallery.verify("a", wrong)
        )


def test_a_manifest_says_what_it_changed(place, people, tmp_path):
    def enrol(suppress, expires, *options):
        rows = [["a", people / "p0/a.jpg", suppress, expires]]
        manifest = write_csv(tmp_path / "m.csv", ["person", "photo", "suppress", "expires"], rows)
        return cli("enroll", place, "--manifest", manifest, *options)

    enrol("gender", "")
    assert "1 tightened, 0 unchanged" in enrol("gender+age", "").out
    for cell, status, expires in (
        ("2131/02/01", "updated", "2131-02-01"),
        ("2131-02-01T00:00:00", "unchanged", "2131-02-01"),
        ("", "unchanged", "2131-02-01"),
        ("Never", "updated", None),
    ):
        assert enrol("gender+age", cell, "--json").lines[0]["status"] == status
        assert cli("list", place, "--json").lines[0]["expires"] == expires
    enrol("age", "02/03/2131").refused("line 2", "such as 2031-12-31")
    rows = [["a", people / "p0/a.jpg", "2131-02-01"]]
    misnamed = write_csv(tmp_path / "m.csv", ["person", "photo", "Expiry date"], rows)
    cli("enroll", place, "--manifest", misnamed).refused("name it 'expires'")


@pytest.mark.parametrize("exact_up_to", [0, 1000])
def test_nobody_is_named_after_their_last_day(place, monkeypatch, exact_up_to):
    class Tomorrow(date):
        @classmethod
        def today(cls):
            return TODAY + timedelta(1)

    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", exact_up_to)
    raw = strangers(3)
    with Gallery(place) as gallery:
        gallery.enroll_templates(names(3), raw, expires=[YESTERDAY, TODAY, None])
        assert found(gallery, raw) == [None, "p1", "p2"]
        assert cli("forget", place, "--expired", "--dry-run").out == "Would forget p0.\n"
        for module in ("search.index", "stores.records"):
            monkeypatch.setattr(f"aspecd_fr.{module}.date", Tomorrow)
        matches = gallery.search_templates(raw)
        assert {c.person for match in matches for c in match.candidates} == {"p2"}
        assert gallery.forget_expired() == ["p0", "p1"] and len(gallery) == 1


def test_people_come_by_pages(place):
    with Gallery(place) as gallery:
        gallery.enroll_templates(names(25), strangers(25))
        gallery.forget("p0", "p10", "p11", "p24")
        pages, start = [], 0
        while start is not None:
            page, start = gallery.page(start, 7)
            pages.append(page)
        assert [len(page) for page in pages] == [7, 7, 7]
        assert [about for page in pages for about in page] == list(gallery.people())


@pytest.mark.parametrize("exact_up_to", [0, 5000])
def test_duplicates_are_found_across_profiles(tmp_path, monkeypatch, exact_up_to):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", exact_up_to)
    raw = strangers(2500)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(2500), raw)
        gallery.enroll_templates(names(10, "twin"), again(raw[::250], noise=0.3), "age")
        pairs = gallery.duplicates()
        assert {(pair.first, pair.second) for pair in pairs[:10]} == {
            (f"p{250 * n}", f"twin{n}") for n in range(10)
        }
        assert len(pairs) <= 13


def test_a_large_run_is_not_compared_with_the_gallery(tmp_path, monkeypatch):
    monkeypatch.setattr("aspecd_fr.gallery.enrolment._SMALL_RUN", 2)
    monkeypatch.setattr("aspecd_fr.gallery.enrolment._SMALL_GALLERY", 4)
    raw = strangers(3)
    with Gallery(tmp_path / "g") as gallery:
        results = gallery.enroll_templates(names(4), np.r_[raw, again(raw[:1])])
        assert [result.resembles for result in results] == ["p3", None, None, "p0"]
    np.save(tmp_path / "raw.npy", again(raw))
    labels = write_csv(tmp_path / "l.csv", ["person"], zip("abc"))
    ran = cli("enroll", tmp_path / "g", "--templates", tmp_path / "raw.npy", "--labels", labels)
    assert "resembles" not in ran.out and "aspecd-fr duplicates" in ran.err


def test_reenrolling_keeps_dates_and_catches_up_when_resumed(new_place, people, later):
    entries = [Entry(name, people / name / "a.jpg", "gender", None, NEXT_YEAR) for name in names(3)]
    with Gallery(new_place()) as old, Gallery(new_place()) as new:
        old.enroll_many(entries)
        later()
        bare = [Entry(entry.person, entry.photo) for entry in entries]
        new.reenroll(old, bare)
        before, after = old.person("p0"), new.person("p0")
        assert (after.enrolled, after.expires, after.uid) == (
            before.enrolled,
            NEXT_YEAR,
            before.uid,
        )
        old.forget("p1")
        old.tighten("p2", "age")
        new.reenroll(old, bare[:2])
        assert [(p.person, p.suppress) for p in new.people()] == [
            ("p0", ("gender",)),
            ("p2", ("age", "gender")),
        ]
        with Gallery(new_place()) as newest:
            newest.reenroll(new, bare)
            assert [r.code for r in newest.enroll_many(entries[:2])] == [None, "forgotten"]

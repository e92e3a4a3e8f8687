"""An erasure outlasts nightly runs and restores, on both stores."""

import json
import random
import shutil
from datetime import date, timedelta

import numpy as np
import pytest
from gallery_support import files_of
from support import again, cli, names, strangers, write_csv

import aspecd_fr
from aspecd_fr import Gallery, GalleryError, InputError
from aspecd_fr.gallery import enrolment, erasure_lists


def found(gallery, templates):
    return [match.person for match in gallery.search_templates(templates)]


def test_a_bulk_run_skips_the_forgotten_and_naming_them_does_not(place, people):
    cli("enroll", place, people)
    cli("forget", place, "p0", "p1")
    ran = cli("enroll", place, people, "--json")
    assert ran.code == 3
    assert {line["person"] for line in ran.lines if line["code"] == "forgotten"} == {"p0", "p1"}
    assert (
        cli("enroll", place, people / "p0/a.jpg", "--person", "p0", "--suppress", "age").code == 0
    )
    assert cli("list", place, "--json").lines[-1]["suppress"] == ["age"]
    assert cli("enroll", place, people, "--again").code == 0
    assert len(cli("list", place, "--json").lines) == 6


def test_someone_forgotten_during_a_run_stays_forgotten(place, monkeypatch):
    raw, fuse = strangers(3), enrolment.protect_and_fuse

    def meanwhile(*given):
        monkeypatch.undo()
        other.forget("p0")
        other.tighten("p1", "age")
        fuse(*given)

    with Gallery(place) as gallery, Gallery(place) as other:
        gallery.enroll_templates(names(2), raw[:2], "gender")
        monkeypatch.setattr(enrolment, "protect_and_fuse", meanwhile)
        results = gallery.enroll_templates(names(3), again(raw), "gender")
        assert [result.code for result in results] == ["forgotten", "profile_kept", None]
        assert [(p.person, p.suppress, p.photos) for p in gallery.people()] == [
            ("p1", ("age", "gender"), 2),
            ("p2", ("gender",), 1),
        ]


def test_a_receipt_is_in_the_list_and_the_list_names_nobody(place, tmp_path):
    with Gallery(place) as gallery:
        gallery.enroll_templates(["person-a", "person-b"], strangers(2))
        uid = gallery.person("person-a").uid
        (line,) = cli("forget", place, "person-a", "--json").lines
        receipt = gallery.receipt("person-a")
        assert (line["status"], line["receipt"]) == ("forgotten", receipt.receipt)
        for _ in range(2):  # a later list takes the place of an earlier one
            assert cli("erasures", place, "--out", tmp_path / "list.json").code == 0
        text = (tmp_path / "list.json").read_text()
        assert receipt.receipt in text and "person-" not in text and uid not in text
        assert b"person-a" not in files_of(place)
        notes = tmp_path / "notes.txt"
        notes.write_text("mine")
        cli("erasures", place, "--out", notes).refused("already exists")
        assert (
            cli("erasures", place, "--purge", "--before", "2020-01-01").out == "Purged 0 entries.\n"
        )
        assert gallery.purge_erasures(date.today() + timedelta(1)) == 2
        results = gallery.enroll_templates(["person-a", "person-b"], strangers(2))
        assert [result.status for result in results] == ["enrolled", "unchanged"]


def test_following_a_staff_list_cannot_wipe_the_gallery(place, tmp_path):
    def follow(people, *options):
        staff = write_csv(tmp_path / "staff.csv", ["Person", "Floor"], [(p, 1) for p in people])
        return cli("forget", place, "--not-in", staff, *options)

    with Gallery(place) as gallery:
        gallery.enroll_templates(names(60), strangers(60))
        assert follow([]).code == follow([], "--expect", 60).code == 2
        follow(names(60, "other"), "--expect", 60).refused("none of the gallery's people")
        follow(names(40)).refused("lacks 20 of the 60")
        follow(names(40), "--expect", 19).refused("20 people")
        assert follow(names(58), "--dry-run").out == "Would forget p58.\nWould forget p59.\n"
        assert len(gallery) == 60
        assert [line["person"] for line in follow(names(58), "--json").lines] == ["p58", "p59"]
        assert follow(names(40), "--expect", 18).code == 0 and len(gallery) == 40
        assert "nobody" in follow(names(40)).out


@pytest.fixture
def changed(place, tmp_path):
    """A gallery of p0 to p7 and twin, with a backup, and every kind of change since."""
    raw = strangers(10)
    with Gallery(place) as gallery:
        gallery.enroll_templates([*names(8), "twin"], np.r_[raw[:8], again(raw[4:5])], "gender")
        gallery.copy_to(tmp_path / "backup")
        gallery.forget("p0")
        gallery.tighten("p1", "age")
        gallery.rename("p2", "renamed")
        gallery.forget("renamed")
        gallery.enroll_templates("p3", raw[8], "gender", replace=True)
        gallery.merge("p4", "twin")
        gallery.forget("p4")
        gallery.enroll_templates("p5", raw[5], "gender", expires="2020-01-01")
        gallery.rename("p6", "mistake")
        gallery.enroll_templates("newcomer", raw[9])
        gallery.export_erasures(tmp_path / "list.json")
    return raw


def test_a_restore_under_a_running_client(place, tmp_path, changed):
    with Gallery(place) as running:
        assert found(running, changed)[6:] == ["mistake", "p7", "p3", "newcomer"]
        (line,) = cli("restore", tmp_path / "backup", place, "--json").lines
        counts = {"people": 5, "erased": 4, "tightened": 1, "dropped": 1}
        assert line == counts | {"replaced": [], "doubts": []}
        assert found(running, changed) == [None, "p1", *[None] * 4, "p6", "p7", "p3", None]
        assert running.person("p1").suppress == ("age", "gender")
        assert b"newcomer" not in files_of(place)
        before = list(running.people())
        running.restore(tmp_path / "backup")
        assert [about.uid for about in running.people()] == [about.uid for about in before]
        assert running.enroll_templates(["p0", "p7"], changed[[0, 7]])[0].code == "forgotten"


@pytest.mark.parametrize("source", ["list", "gallery"])
def test_a_restore_after_the_gallery_is_lost(new_place, place, tmp_path, changed, source):
    fresh = new_place()
    cli("restore", tmp_path / "backup", fresh).refused("is missing", "--erasures")
    erasures = tmp_path / "list.json" if source == "list" else place
    assert aspecd_fr.restore(tmp_path / "backup", fresh, erasures).people == 4
    with Gallery(fresh) as gallery:
        assert found(gallery, changed) == [None, "p1", *[None] * 4, "p6", "p7", None, None]
        assert gallery.person("p1").suppress == ("age", "gender")
        assert gallery.enroll_templates(["p0", "p7"], changed[[0, 7]])[0].code == "forgotten"


def test_new_photos_keep_the_terms_and_outlast_the_old_list(place):
    old, new = strangers(2), strangers(3)[2:]
    with Gallery(place) as gallery:
        gallery.enroll_templates(names(2), old, "gender")
        gallery.enroll_templates("p0", new, replace=True)
        assert gallery.person("p0").suppress == ("gender",)
        nightly = gallery.enroll_templates(names(2), old, "age+gender")
        assert [result.code for result in nightly] == ["replaced", "tightened"]
        assert gallery.person("p0").suppress == ("age", "gender")
        assert found(gallery, np.r_[old, new]) == [None, "p1", "p0"]
        listed = gallery.enroll_templates(["p0", "p0", "p1"], np.r_[new, again(new), old[1:]])
        assert [result.status for result in listed[:2]] == ["tightened", "enrolled"]


def test_whoever_a_restore_leaves_out_comes_back_on_their_latest_terms(new_place, place, tmp_path):
    old, new, day = strangers(2), strangers(3)[2:], date.today() + timedelta(9)
    with Gallery(place) as gallery:
        gallery.enroll_templates(names(2), old, "gender")
        gallery.copy_to(tmp_path / "backup")
        gallery.enroll_templates("p0", new, "age", expires=day, replace=True)
        gallery.export_erasures(tmp_path / "list")
    restored = new_place()
    result = aspecd_fr.restore(tmp_path / "backup", restored, tmp_path / "list")
    assert (result.people, result.erased, result.replaced) == (1, 0, ("p0",))
    with Gallery(restored) as gallery:
        assert gallery.enroll_templates(names(2), old, "gender")[0].code == "replaced"
        gallery.enroll_templates("p0", new, "gender")
        about = gallery.person("p0")
        assert (about.suppress, about.expires) == (("age", "gender"), day)


def test_a_list_with_an_old_id_does_not_erase_the_new_one(place):
    with Gallery(place) as gallery:
        gallery.enroll_templates(names(4), strangers(4))
        gallery.rename("p0", "q0")
        with pytest.raises(InputError, match="still has p0"):
            gallery.forget_not_in(names(4))
        assert gallery.forget_not_in(["q0", "p1", "p2"]) == ["p3"]


def test_someone_who_came_back_is_not_restored_as_they_were(place, tmp_path):
    raw = strangers(1)
    with Gallery(place) as gallery:
        gallery.enroll_templates("a", raw, "gender")
        gallery.copy_to(tmp_path / "first")
        gallery.forget("a")
        gallery.enroll_templates("a", raw, "age")
        gallery.copy_to(tmp_path / "second")
        assert gallery.restore(tmp_path / "first").people == 0
        assert gallery.restore(tmp_path / "second").people == 1
        assert gallery.person("a").suppress == ("age",)


def test_a_bad_restore_changes_nothing(tmp_path):
    live, backup = tmp_path / "live", tmp_path / "backup"
    with Gallery(live) as gallery, Gallery(tmp_path / "other") as other:
        gallery.enroll_templates(names(3, "person-"), strangers(3))
        gallery.copy_to(backup)
        gallery.forget("person-0")
        other.export_erasures(tmp_path / "others.json")
    before = live.read_bytes()
    cli("restore", tmp_path / "other", live).refused("not the gallery")
    cli("restore", backup, live, "--erasures", tmp_path / "others.json").refused("another gallery")
    cli("restore", backup, live, "--erasures", tmp_path / "absent").refused("no list")
    (tmp_path / "bad").write_bytes(backup.read_bytes().replace(b"person-2", b"person-3"))
    cli("restore", tmp_path / "bad", live).refused("bad is damaged")
    assert live.read_bytes() == before
    live.write_bytes(before.replace(b"person-2", b"person-3"))
    cli("restore", backup, live).refused("move it aside")
    shutil.move(live, tmp_path / "aside")
    assert cli("restore", backup, live, "--erasures", tmp_path / "aside").code == 0
    assert [line["person"] for line in cli("list", live, "--json").lines] == [
        "person-1",
        "person-2",
    ]


def test_a_spoilt_list_is_refused_or_means_the_same(tmp_path):
    path, generator = tmp_path / "list.json", random.Random(0)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(3), strangers(3))
        gallery.forget("p0")
        gallery.tighten("p1", "age")
        gallery.export_erasures(path)
    whole = path.read_bytes()
    owner = json.loads(whole)["gallery"]
    marks = erasure_lists.load(path, owner, None)
    path.write_bytes(
        json.dumps(json.loads(whole), indent=2).encode("utf-16")
    )  # as PowerShell has it
    assert erasure_lists.load(path, owner, None) == marks and len(marks) == 4
    for _ in range(300):
        at, junk = generator.randrange(len(whole)), generator.randbytes(generator.randrange(3))
        path.write_bytes(whole[:at] + junk + whole[at + generator.choice([0, 1, 50, 9999]) :])
        try:
            assert erasure_lists.load(path, owner, None) == marks
        except (InputError, GalleryError) as error:
            assert "list.json" in str(error)

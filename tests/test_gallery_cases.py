"""Histories in which a person could be lost or brought back, told through the commands."""

import shutil
import time
from datetime import date

import pytest
from support import cli, names, strangers, write_csv

import aspecd_fr
from aspecd_fr import Gallery


@pytest.fixture
def site(tmp_path, people, monkeypatch):
    """Runs commands in a folder with photos a1, a2, b1, ..., a staff list, and staff/a and b."""
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate("abc"):
        for photo, own in (("a.jpg", 1), ("b.jpg", 2)):
            shutil.copyfile(people / f"p{number}" / photo, f"{name}{own}.jpg")
    for name in "ab":
        (tmp_path / "staff" / name).mkdir(parents=True)
        shutil.copyfile(f"{name}1.jpg", f"staff/{name}/front.jpg")
    write_csv("staff.csv", ["person", "photo"], [("a", "a1.jpg"), ("b", "b1.jpg")])

    def run(*commands):
        for command in commands:
            ran = cli(*command.split(), "--json")
            assert ran.code in (0, 3), ran.err
        return ran.lines

    return run


def named(lines):
    return [line["person"] for line in lines]


def test_an_expiry_that_followed_a_tightening_stays(site):
    site("enroll g a1.jpg --person a", "copy g b", "tighten g a --suppress age")
    site("enroll g a1.jpg --person a --expires 2020-01-01", "restore b g")
    assert named(site("search g a2.jpg")) == [None]


def test_someone_whose_id_was_used_again_comes_back(site):
    site("enroll g a1.jpg --person e1", "copy g b", "rename g e1 e2", "enroll g b1.jpg --person e1")
    site("forget g e1", "restore b g")
    assert named(site("search g a2.jpg b2.jpg")) == ["e1", None]


@pytest.mark.parametrize("lost", [False, True])
def test_consent_given_after_the_backup_is_kept(site, tmp_path, lost):
    site("enroll g b1.jpg --person b", "copy g b", "enroll g --manifest staff.csv")
    site("tighten g a --suppress age", "copy g later", "erasures g --out log")
    if lost:
        (tmp_path / "g").unlink()
    site("restore b g --erasures log", "enroll g --manifest staff.csv")
    assert site("list g")[1]["suppress"] == ["age", "ethnicity", "gender"]
    site("forget g a", "restore later g")  # it is the same person, so they stay erased
    assert named(site("list g")) == ["b"]


def test_someone_whom_a_restore_dropped_can_be_forgotten(site):
    site("enroll g b1.jpg --person b", "copy g b", "enroll g --manifest staff.csv", "copy g later")
    assert site("restore b g", "forget g a")[0]["status"] == "forgotten"
    assert named(site("restore later g", "enroll g --manifest staff.csv", "list g")) == ["b"]


def test_a_forgotten_id_stays_closed_after_another_has_had_it(site):
    site("enroll g --manifest staff.csv", "copy g b", "forget g a", "rename g b a", "restore b g")
    assert site("enroll g --manifest staff.csv")[0]["code"] == "forgotten"
    assert named(site("search g a2.jpg b2.jpg")) == [None, "b"]


def test_a_resumed_move_follows_a_rename(site, tmp_path):
    site("enroll g staff", "reenroll g n staff", "rename g b z")
    (tmp_path / "staff/b").rename(tmp_path / "staff/z")
    assert named(site("reenroll g n staff", "copy n b", "restore b n", "list b")) == ["a", "z"]
    assert named(site("search n b2.jpg")) == ["z"]


@pytest.mark.parametrize("change", ["forget g a", "enroll g c1.jpg --person a --replace"])
def test_a_resumed_move_drops_a_face_that_has_gone(site, change):
    site("enroll g staff", "reenroll g n staff", change, "enroll g c1.jpg --person a")
    assert named(site("reenroll g n staff", "search n a2.jpg c2.jpg")) == [None, None]
    shutil.copyfile("c1.jpg", "staff/a/new.jpg")
    assert named(site("reenroll g n staff", "search n a2.jpg c2.jpg")) == [None, "a"]


def test_a_replaced_photo_is_not_taken_back_beside_the_new_one(site):
    site("enroll g staff", "enroll g a2.jpg --person a --replace")
    shutil.copyfile("a2.jpg", "staff/a/new.jpg")
    for command in ("enroll g staff", "reenroll g n staff", "enroll n staff"):
        assert [line["code"] for line in site(command)] == ["replaced", None, None]
    assert site("list g")[0]["photos"] == site("list n")[0]["photos"] == 1


def test_what_is_done_in_the_new_gallery_outlasts_a_resumed_move(site):
    site("enroll g staff --expires 2131-01-01", "reenroll g n staff", "rename n b z", "forget n a")
    site("enroll n b1.jpg --person z --expires 2130-01-01")
    assert {line["code"] for line in site("reenroll g n staff")} == {"renamed", "forgotten"}
    assert [(line["person"], line["expires"]) for line in site("list n")] == [("z", "2130-01-01")]


def test_someone_who_was_not_moved_keeps_their_terms(site):
    site("enroll g staff", "enroll g c1.jpg --person c --suppress age --expires 2131-01-01")
    assert site("reenroll g n staff")[-1]["code"] == "no_usable_photo"
    ours, theirs = site("enroll n c2.jpg --person c", "list n")[-1], site("list g")[-1]
    assert all(ours[field] == theirs[field] for field in ("uid", "suppress", "expires"))
    assert named(site("forget g c", "reenroll g n staff", "list n")) == ["a", "b"]


def test_a_doubt_is_decided_for_consent_and_told(site):
    site("enroll g staff", "copy g twin", "enroll g a1.jpg --person a --expires 2132-01-01")
    site("enroll twin a1.jpg --person a --expires 2131-01-01")
    ran = cli("restore", "twin", "g")
    assert "a was given two expiry dates" in ran.out
    assert site("list g")[0]["expires"] == "2131-01-01"


def test_a_namesake_enrolled_in_both_galleries_is_erased_in_both(site):
    site("enroll g b1.jpg --person b", "reenroll g n staff")
    site("enroll g a1.jpg --person a", "enroll n a1.jpg --person a")
    assert site("reenroll g n staff")[0]["code"] == "id_taken"
    site("forget g a")
    assert "a is taken as erased" in cli("reenroll", "g", "n", "staff").err
    assert named(site("list n")) == ["b"]


def test_a_namesake_enrolled_after_the_gallery_was_lost_keeps_their_terms(site, tmp_path):
    site("enroll g b1.jpg --person b", "copy g monday", "erasures g --out log")
    site("enroll g a1.jpg --person a", "copy g tuesday")
    (tmp_path / "g").unlink()
    site(
        "restore monday g --erasures log",
        "enroll g a1.jpg --person a --suppress age --expires 2020-01-01",
    )
    assert "enrolled twice" in site("copy g wednesday", "restore tuesday g")[0]["doubts"][0]
    assert "age" in site("list g")[1]["suppress"] and named(site("search g a2.jpg")) == [None]
    assert named(site("forget g a", "restore wednesday g", "list g")) == ["b"]


def test_a_purge_does_not_undo_an_expiry(site):
    site("enroll g staff", "tighten g a --suppress age", "copy g b", "reenroll g n staff")
    site("enroll g a1.jpg --person a --expires 2020-01-01", "forget g b", "erasures g --purge")
    assert "Only the new gallery has b." in cli("reenroll", "g", "n", "staff").err
    site("restore b g")
    assert named(site("search g a2.jpg")) == named(site("search n a2.jpg")) == [None]


def test_the_other_half_of_an_undone_merge_keeps_its_own_id(site):
    site("enroll g a1.jpg --person a", "enroll g a2.jpg --person b", "copy g apart", "merge g a b")
    site("copy g merged", "restore apart g", "forget g a", "restore merged g")
    assert named(site("list g")) == ["b"]


def test_of_two_replacements_in_no_known_order_the_gallerys_own_stays(site, tmp_path):
    site("enroll g a1.jpg --person a", "copy g first", "erasures g --out log")
    site("enroll g b1.jpg --person a --replace", "copy g second")
    (tmp_path / "g").unlink()
    site("restore first g --erasures log", "enroll g c1.jpg --person a --replace")
    assert "new photos twice" in site("restore second g")[0]["doubts"][0]
    assert named(site("search g a2.jpg b2.jpg c2.jpg")) == [None, None, "a"]


def test_a_list_may_add_a_photo_after_a_replacement(site):
    site("enroll g c1.jpg --person a", "enroll g a2.jpg --person a --replace")
    assert site("enroll g --manifest staff.csv")[0]["status"] == "enrolled"


def test_a_leaver_whom_a_restore_dropped_is_erased_by_the_staff_list(site):
    site("enroll g staff", "copy g first", "enroll g c1.jpg --person c", "copy g second")
    site("restore first g", "forget g --not-in staff.csv", "restore second g")
    assert named(site("list g")) == ["a", "b"]


def test_swapped_arguments_do_not_overwrite_the_backup(site):
    site("enroll g staff", "copy g b", "forget g a")
    cli("restore", "g", "b").refused("swapped")
    assert named(site("list b")) == ["a", "b"]


def test_an_export_does_not_replace_one_that_knows_more(site, tmp_path):
    site("enroll g staff", "copy g b", "erasures g --out old", "forget g a", "erasures g --out log")
    site("restore b other --erasures old")
    cli("erasures", "other", "--out", "log").refused("has erasures that this gallery lacks")
    site("restore b other --erasures log", "erasures other --out log", "erasures other --purge")
    assert site("erasures other --out log")[0]["erasures"] == []
    assert "Made a new gallery" in cli("enroll", "mistyped", "staff").out
    cli("erasures", "mistyped", "--out", "log").refused("another gallery", "keep it")


def test_many_changes_of_expiry_stay_in_order_when_the_clock_runs_back(tmp_path, monkeypatch):
    raw, now = strangers(1), time.time()
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates("a", raw, expires=date(2100, 1, 1))
        for year in range(2101, 2140):
            monkeypatch.setattr(time, "time", lambda year=year: now - year)
            gallery.enroll_templates("a", raw, expires=date(year, 1, 1))
            if year == 2102:
                gallery.copy_to(tmp_path / "backup")
        assert not gallery.restore(tmp_path / "backup").doubts
        assert gallery.person("a").expires == date(2139, 1, 1)


def test_a_loop_over_rows_brings_nobody_back(tmp_path):
    raw = strangers(2)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(2), raw)
        gallery.forget(*names(2))
        assert gallery.enroll_templates("p0", raw[0], again=False)[0].code == "forgotten"
        assert gallery.enroll_templates(["p0"], raw[:1])[0].code == "forgotten"
        assert gallery.enroll_templates("p0", raw[0])[0].status == "enrolled"
        assert gallery.enroll_templates(["p1"], raw[1:], again=True)[0].status == "enrolled"


def test_a_list_is_outdated_only_if_it_would_erase_who_was_renamed(tmp_path):
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(5), strangers(5))
        gallery.rename("p0", "q0")
        gallery.tighten("p4", "age")
        with pytest.raises(aspecd_fr.InputError, match="still has p0"):
            gallery.forget_not_in(names(5))
        assert gallery.forget_not_in([*names(4), "q0"]) == ["p4"]


def test_look_alikes_in_one_photo_get_a_name_each_and_know_their_rivals(site, people):
    from PIL import Image

    site("enroll g a1.jpg --person first", "enroll g a2.jpg --person second")
    face = Image.open("a1.jpg")
    both = Image.new("RGB", (3 * face.width, face.height))
    for place in range(3):
        both.paste(face, (place * face.width, 0))
    both.save("three.jpg", quality=95)
    lines = site("search g three.jpg --top 1")
    assert len(lines) == 3 and set(named(lines)) == {"first", "second"}
    assert all({line["person"], *line["rivals"]} == {"first", "second"} for line in lines)
    assert all(len(line["rivals"]) == 1 for line in lines)

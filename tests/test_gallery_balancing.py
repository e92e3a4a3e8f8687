"""Only a sealed gallery is balanced by default. The noise is fresh, so the bounds leave room."""

import csv

import numpy as np
import pytest
from support import RELEASED, again, cli, names, strangers, write_csv

from aspecd_fr import Gallery, Protector
from aspecd_fr.protection import balancing


def stored(gallery, people):
    return np.array([gallery.export(name)["template"] for name in people], "f4")


def enrol(folder, gallery, raw, *options):
    np.save(folder / "raw.npy", raw)
    labels = write_csv(folder / "labels.csv", ["person"], zip(names(len(raw))))
    ran = cli(
        "enroll", folder / gallery, "--templates", folder / "raw.npy", "--labels", labels, *options
    )
    assert ran.code == 0, ran.err
    return ran


def test_balancing_hides_real_peoples_gender(shared, tmp_path):
    """The attacker has labelled faces of the same population, and compares covariances.

    Balancing is for a population that the modules have not seen, as 0.2.0's have not seen AFAD.
    """
    from sklearn.metrics import roc_auc_score

    folder, modules = shared / "templates" / "w600k_mbf", RELEASED["0.2"]
    with (folder / "more.csv").open() as file:
        rows = list(csv.DictReader(file))
    firsts = {row["person"]: n for n, row in enumerate(rows) if row["source"] == "afad"}
    chosen = np.random.default_rng(0).permutation(list(firsts.values()))
    raw = np.load(folder / "more.npy", mmap_mode="r")[chosen]
    male = np.array([rows[n]["gender"] == "male" for n in chosen])
    own = np.asarray(Protector(modules=modules)(raw[1500:]))
    difference = np.cov(own[male[1500:]].T) - np.cov(own[~male[1500:]].T)

    def auc(name, *options):
        enrol(tmp_path, name, raw[:1500], "--key", tmp_path / "key", "--modules", modules, *options)
        with Gallery(tmp_path / name, key=tmp_path / "key") as gallery:
            templates = stored(gallery, names(1500)) - own.mean(axis=0)
        return roc_auc_score(male[:1500], ((templates @ difference) * templates).sum(axis=1))

    alone, together = auc("alone", "--no-balance"), auc("together")
    assert alone > 0.7 and together - 0.5 < 0.6 * (alone - 0.5)


@pytest.mark.parametrize(
    ("options", "balanced"),
    [
        ([], False),
        (["--balance"], True),
        (["--balance", "--no-balance"], False),
        (["--key"], True),
        (["--no-balance", "--key"], False),
    ],
)
def test_the_default_follows_the_seal(tmp_path, options, balanced):
    raw, key = strangers(120), tmp_path / "key" if "--key" in options else None
    ran = enrol(tmp_path, "g", raw, *options, *filter(None, [key]))
    assert ("enrolled photos" in ran.err) == (balanced and not key)
    with Gallery(tmp_path / "g", key=key) as gallery:
        assert gallery.info()["balanced"] == 120 * balanced
        assert np.allclose(stored(gallery, names(120)), Protector()(raw), atol=1e-3) != balanced
        assert ("Seal this gallery" in gallery.protection()) == (balanced and not key)


def test_it_is_fresh_each_time_and_keeps_profiles_and_recognition(new_place, tmp_path):
    raw, consents, key = strangers(240), ["gender", None, "age,ethnicity"] * 80, tmp_path / "key"
    with Gallery(new_place(), key=key) as first, Gallery(new_place(), key=key) as second:
        for gallery in (first, second):
            gallery.enroll_templates(names(240), raw, consents=consents)
        ours, theirs = (stored(gallery, names(240)) for gallery in (first, second))
        assert (ours * theirs).sum(axis=1).mean() < 0.99
        assert 0.9 < (ours[1::3] * Protector()(raw[1::3])).sum(axis=1).mean() < 0.99
        assert np.allclose(Protector("gender")(ours[::3]), ours[::3], atol=1e-3)
        first.tighten("p0", "ethnicity")
        assert np.allclose(stored(first, ["p0"]), Protector()(ours[:1]), atol=1e-3)
        assert [match.person for match in first.search_templates(again(raw))] == names(240)
        assert "Everyone was balanced" in first.protection()

        repeated = first.enroll_templates(names(240), raw, consents=consents)
        assert {result.status for result in repeated} == {"unchanged"}
        assert np.array_equal(stored(first, names(240)[1:]), ours[1:])
        first.enroll_templates(names(40, "late"), strangers(40, seed=5))
        assert np.allclose(stored(first, ["late0"]), Protector()(strangers(40, 5)[:1]), atol=1e-3)
        assert first.info()["balanced"] == 240 and "reenroll" in first.protection()


def test_nothing_is_stored_or_reported_before_its_batch_is_balanced(tmp_path, monkeypatch):
    monkeypatch.setattr(balancing, "BATCH_PEOPLE", 200)
    monkeypatch.setattr("aspecd_fr.gallery.requests.BATCH", 30)
    raw, seen = strangers(630), set()
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(
            names(630), raw, balance=True, report=lambda _: seen.add(len(gallery))
        )
        assert seen == {210, 420, 630}
        assert {gallery.export(name)["batch"] for name in names(630)} == {210}
    content = (tmp_path / "g").read_bytes()
    assert not any(row[:6].astype("<f2").tobytes() in content for row in Protector()(raw))


def test_a_gallery_moves_to_a_stronger_level_without_photos(place, tmp_path):
    raw, consents = strangers(6), ["gender", None, "age"] * 2
    with Gallery(tmp_path / "g", privacy="light") as gallery:
        gallery.enroll_templates(names(6), raw, consents=consents)
        gallery.copy_to(tmp_path / "backup")
        gallery.forget("p5")
    cli("search", tmp_path / "g", "a.jpg", "--privacy", "strong").refused("light privacy", "copy")
    assert cli("copy", tmp_path / "g", place, "--privacy", "strong").code == 0
    cli("copy", place, tmp_path / "weaker", "--privacy", "standard").refused("weaker")
    assert not (tmp_path / "weaker").exists()
    with Gallery(place) as gallery:
        assert gallery.restore(tmp_path / "backup").erased == 1
        assert gallery.info()["privacy"] == "strong"
        expected = [
            Protector(own, privacy="strong")(row) for own, row in zip(consents, raw, strict=True)
        ]
        assert np.allclose(stored(gallery, names(5)), np.array(expected[:5]), atol=2e-3)
        assert [m.person for m in gallery.search_templates(again(raw))] == [*names(5), None]

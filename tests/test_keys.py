import stat
import sys

import numpy as np
import pytest
from support import again, cli, names, strangers

from aspecd_fr import Gallery, InputError, Protector, SecretKeyError, keygen, restore
from aspecd_fr.protection.keys import Key
from aspecd_fr.templates import unit

RAW = strangers(60)


@pytest.fixture
def key(tmp_path):
    assert cli("keygen", tmp_path / "key").code == 0
    return tmp_path / "key"


@pytest.fixture
def other(tmp_path):
    keygen(tmp_path / "other")
    return tmp_path / "other"


def test_a_key_is_private_and_never_overwritten_or_shown(key, other, tmp_path):
    secret = key.read_text().strip()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600 or sys.platform == "win32"
    cli("keygen", key).refused("never overwritten")
    assert key.read_text().strip() == secret != other.read_text().strip()
    other.write_text(secret[:-2])
    for wrong in (secret, other, tmp_path):
        ran = cli("protect", "a.npy", "b.npy", "--key", wrong)
        assert ran.code == 2 and "key" in ran.err and secret[:20] not in ran.err
    assert secret not in repr(Protector(key=key).modules.key)


def test_the_rotation_never_changes():
    rotation = Key(bytes(range(32))).rotation(512)
    assert np.allclose(rotation @ rotation.T, np.eye(512), atol=1e-5)
    assert rotation[[0, 100, 511], [0, 200, 511]] == pytest.approx(
        [0.075955, -0.018174, -0.040285], abs=1e-5
    )


@pytest.mark.parametrize("method", ["transport", "aspecd"])
def test_it_changes_no_score_and_links_to_nothing(key, other, method):
    protectors = [Protector(method=method, key=own) for own in (None, key, other)]
    plain, ours, theirs = (np.asarray(protect(RAW)) for protect in protectors)
    assert np.allclose(ours @ ours.T, plain @ plain.T, atol=1e-5)
    for rows in (unit(RAW), plain, theirs):
        assert np.abs((ours * rows).sum(axis=1)).max() < 0.25
    assert protectors[1].compare(RAW[0], RAW[1]) == protectors[0].compare(RAW[0], RAW[1])
    for wrong in protectors[::2]:
        for rows in (ours, protectors[1](RAW)):
            with pytest.raises(InputError, match="another key"):
                wrong(rows)


def test_a_saved_protector_needs_its_key_and_does_not_hold_it(key, other, tmp_path, monkeypatch):
    saved = tmp_path / "app.protector"
    Protector("gender", key=key).save(saved)
    secret = key.read_text().strip()
    assert not any(form in saved.read_bytes() for form in (secret.encode(), bytes.fromhex(secret)))
    for wrong, code in ((None, "no_key"), (other, "wrong_key")):
        with pytest.raises(SecretKeyError) as caught:
            Protector.load(saved, key=wrong)
        assert caught.value.code == code
    monkeypatch.setenv("ASPECD_FR_KEY", str(key))
    bare = np.array(Protector.load(saved)(RAW), np.float16)
    assert np.allclose(Protector()(bare), Protector()(RAW), atol=1e-3)


def test_a_gallery_is_never_searched_without_its_key(place, key, other, portrait, monkeypatch):
    with Gallery(place, key=key) as gallery:
        gallery.enroll_templates(names(60), RAW)
        gallery.tighten("p1", "age")
        for probes in (again(RAW), Protector()(RAW), Protector(key=key)(RAW)):
            assert [match.person for match in gallery.search_templates(probes)] == names(60)
    for words in (["search", place, portrait], ["enroll", place, portrait], ["duplicates", place]):
        cli(*words).refused("need the key", "--key")
        cli(*words, "--key", other).refused("another key")
    monkeypatch.setenv("ASPECD_FR_KEY", str(other))
    cli("tighten", place, "p2", "--suppress", "age").refused("another key")
    assert cli("forget", place, "p0").code == 0
    assert cli("info", place, "--json").lines[0]["keyed"]


def test_nothing_beside_the_templates_gives_the_rotation_away(key, tmp_path):
    with Gallery(tmp_path / "g", key=key) as gallery:
        gallery.enroll_templates(names(60), RAW)
        salt = gallery._opened.photo_salt
    assert salt not in (tmp_path / "g").read_bytes()
    with Gallery(tmp_path / "g") as stolen:
        rows = np.array([stolen.export(name)["template"] for name in names(60)], "f4")
        known, shown = (
            unit(axes.T) for axes in (stolen.modules.principal_axes, stolen.modules.axes)
        )
    guess = unit(rows @ shown.T @ known)
    assert np.abs((guess * Protector()(RAW)).sum(axis=1)).mean() < 0.15


def test_a_key_is_added_and_changed_without_photos(place, key, other, tmp_path, monkeypatch):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", 0)
    plain, last = tmp_path / "plain", tmp_path / "last"
    with Gallery(plain) as gallery:
        gallery.enroll_templates(names(60), RAW)
        gallery.forget("p59")
        before = [match.candidates[0].score for match in gallery.search_templates(RAW[:59])]
    cli("search", plain, "a.jpg", "--key", key).refused("made without one")
    assert cli("copy", plain, place, "--new-key", key).code == 0
    cli("copy", place, last, "--new-key", other).refused("need the key")
    assert cli("copy", place, last, "--key", key, "--new-key", other).code == 0
    assert cli("copy", last, tmp_path / "backup").code == 0
    with Gallery(last, key=other) as gallery:
        after = [match.candidates[0].score for match in gallery.search_templates(RAW[:59])]
        assert after == pytest.approx(before, abs=1e-3)
        statuses = [result.status for result in gallery.enroll_templates(names(60), RAW)]
        assert statuses == ["unchanged"] * 59 + ["skipped"]
        gallery.tighten("p3", "age")
    assert restore(tmp_path / "backup", last, key=other).tightened == 1


def test_a_stores_key_is_changed_too(key, other, tmp_path):
    raw, first, second = (tmp_path / f"{name}.npy" for name in ("raw", "first", "second"))
    np.save(raw, RAW)
    assert cli("protect", raw, first, "--key", key).code == 0
    cli("protect", first, second, "--key", other).refused("another key")
    ran = cli("protect", first, second, "--old-key", key, "--key", other)
    assert ran.code == 0 and "thresholds are as they were" in ran.out and "cosine" not in ran.out
    assert np.allclose(np.load(second), Protector(key=other)(RAW), atol=1e-5)

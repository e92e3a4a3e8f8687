import errno
import stat
import sys

import numpy as np
import pytest
from support import cli, strangers

from aspecd_fr import InputError, Protector, SecretKeyError, keygen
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


def test_a_full_disk_leaves_no_key(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    cli("keygen", tmp_path / "key").refused("No space")
    assert not list(tmp_path.iterdir())


def test_a_stores_key_is_changed_too(key, other, tmp_path):
    raw, first, second = (tmp_path / f"{name}.npy" for name in ("raw", "first", "second"))
    np.save(raw, RAW)
    assert cli("protect", raw, first, "--key", key).code == 0
    cli("protect", first, second, "--key", other).refused("another key")
    ran = cli("protect", first, second, "--old-key", key, "--key", other)
    assert ran.code == 0 and "thresholds are as they were" in ran.out and "cosine" not in ran.out
    assert np.allclose(np.load(second), Protector(key=other)(RAW), atol=1e-5)


def test_a_store_keeps_its_key_when_it_moves_to_another_level(key, tmp_path):
    raw, first, second = (tmp_path / f"{name}.npy" for name in ("raw", "first", "second"))
    np.save(raw, RAW)
    cli("protect", raw, first, "--key", key)
    assert cli("protect", first, second, "--old-key", key, "--privacy", "strong").code == 0
    assert np.allclose(np.load(second), Protector(key=key, privacy="strong")(RAW), atol=1e-3)

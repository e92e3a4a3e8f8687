"""`protect` beyond the first conversion: the saved protector, levels, rounding and balancing."""

import contextlib
import json
import pickle
from pathlib import Path

import faiss
import numpy as np
import pytest
from support import ROOT, again, cli, strangers

from aspecd_fr import InputError, Protector, SecretKeyError, keygen, protect_batch, protect_store
from aspecd_fr.migration.store_people import store_people
from aspecd_fr.protection import balancing
from aspecd_fr.templates import unit

RAW = strangers(20).astype(np.float32)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.pkl").write_bytes(pickle.dumps(dict(enumerate(RAW))))


def stored(name):
    return np.array(list(pickle.loads(Path(name).read_bytes()).values()))


def test_the_saved_protector_needs_the_key_that_the_shell_had(monkeypatch):
    keygen("site.key")
    with monkeypatch.context() as shell:
        shell.setenv("ASPECD_FR_KEY", "site.key")
        ran = cli("protect", "old.pkl", "new.pkl", "--json")
    saved = ran.lines[0]["protector"]
    assert f"Protector.load({saved!r}, key='site.key')" in ran.err
    with pytest.raises(SecretKeyError):
        Protector.load(saved)
    assert np.allclose(Protector.load(saved, "site.key")(RAW), stored("new.pkl"), atol=1e-5)


def test_a_gallerys_key_in_the_shell_does_not_stop_an_app_that_has_none(monkeypatch):
    cli("protect", "old.pkl", "new.pkl")
    keygen("site.key")
    monkeypatch.setenv("ASPECD_FR_KEY", "site.key")
    Protector.load("new.pkl.protector").check("new.pkl")
    with pytest.raises(SecretKeyError):
        Protector.load("new.pkl.protector", "site.key")
    assert "the key in ASPECD_FR_KEY" in cli("protect", "old.pkl", "keyed.pkl").out


def test_a_protector_that_another_store_may_need_is_never_overwritten():
    assert cli("protect", "old.pkl", "new.pkl").code == 0
    assert cli("protect", "old.pkl", "new.pkl", "--suppress", "age").code == 0
    assert Protector.load("new.pkl.protector").suppress == ("age",)
    Path("new.pkl").rename("in-use.pkl")
    cli("protect", "old.pkl", "new.pkl").refused("new.pkl.protector already exists")
    assert cli("protect", "old.pkl", "new.pkl", "--suppress", "age").code == 0


def test_a_store_moves_to_a_stronger_level_after_the_app_has_added_people():
    keygen("k")
    cli("protect", "old.pkl", "light.pkl", "--privacy", "light", "--suppress", "age", "--key", "k")
    everyone = strangers(21)
    store = pickle.loads(Path("light.pkl").read_bytes())
    store["new"] = Protector.load("light.pkl.protector", "k")(everyone[20])
    Path("light.pkl").write_bytes(pickle.dumps(store))
    cli("protect", "old.pkl", "light.pkl").refused("light.pkl already exists")

    words = "protect", "light.pkl", "strong.pkl", "--privacy", "strong", "--old-threshold", 0.35
    cli(*words).refused("need the key")
    (line,) = cli(*words, "--key", "k", "--json").lines
    strong = Protector("age", privacy="strong", key="k")
    assert np.allclose(stored("strong.pkl"), strong(everyone), atol=1e-3)
    assert line["equivalent_threshold"] > 0.36
    Protector.load(line["protector"], "k").check("strong.pkl")
    cli("protect", "strong.pkl", "x.pkl", "--privacy", "light", "--key", "k").refused("weaker")


def test_a_stronger_protector_takes_a_weaker_levels_templates():
    standard, strong = Protector(), Protector(privacy="strong")
    for rows in (standard(RAW), np.array(standard(RAW))):
        assert np.allclose(strong(rows), strong(RAW), atol=1e-3)
    with pytest.raises(InputError, match="weaker"):
        standard(np.array(strong(RAW)))


@pytest.mark.parametrize("method", ["transport", "aspecd"])
def test_an_app_can_ask_whether_its_store_is_this_protectors(method):
    keygen("k")
    protector = Protector(method=method)
    own, index = np.array(protector(RAW)), faiss.IndexFlatIP(512)
    index.add(own)
    for store in (own, own.round(3).tolist(), {"ann": [own[0]]}, index, {}, []):
        protector.check(store)
    others = [
        ("not_protected", "old.pkl"),
        ("other_modules", Protector("age", method=method)(RAW)),
        ("other_modules", Protector(method=method, privacy="light")(RAW)),
        ("foreign_template", np.array(Protector(method=method, key="k")(RAW))),
        ("mixed_templates" if method == "transport" else "other_modules", np.r_[own, RAW[:1]]),
    ]
    for code, store in others:
        with pytest.raises(InputError) as refusal:
            protector.check(store)
        assert refusal.value.code == code
    with pytest.raises(InputError):
        Protector(method=method, key="k").check(own)


@pytest.mark.parametrize("privacy", ["light", "standard", "strong"])
@pytest.mark.parametrize("suppress", ["gender", None, "age,ethnicity,gender"])
def test_rounded_templates_are_recognised_or_refused(suppress, privacy):
    protector = Protector(suppress, privacy=privacy)
    rows = np.array(protector(strangers(200)))
    for rounded in (
        rows.round(3),
        rows.astype("f2"),
        json.loads(json.dumps(rows.round(4).tolist())),
    ):
        assert np.allclose(protector(rounded), rows, atol=2e-3)
        protector.check(rounded)
    for coarse in (rows.round(2), (rows * 127).round().astype("i1"), rows.round(1)):
        for row in coarse[:20]:
            with contextlib.suppress(InputError):
                assert np.allclose(protector(row), unit(row), atol=0.01)
    with pytest.raises(InputError, match=r"already protected|three decimals"):
        protector(rows.round(2))


def test_no_real_raw_template_is_taken_for_a_protected_one(shared):
    raw = unit(np.load(shared / "templates/w600k_mbf/dev.npy")[::3])
    for rows in (raw, raw.round(2)):
        with pytest.raises(InputError, match="holds raw templates"):
            Protector().check(rows)


@pytest.mark.parametrize("method", ["transport", "aspecd"])
def test_what_an_earlier_release_protected_is_never_protected_again(method):
    with np.load(ROOT / "tests/data/stores-released.npz") as stores:
        assert len(stores) == 6
        for name, rows in stores.items():
            for row in (*rows, *rows.astype("f4").round(2)):
                with pytest.raises(InputError, match=f"already protected.*{name.split()[0]}"):
                    Protector(method=method)(row)
            with pytest.raises(InputError):
                Protector(method=method).check(rows)


@pytest.mark.parametrize("privacy", ["light", "standard", "strong"])
def test_no_shipped_method_protects_anothers_templates_again(privacy):
    for maker, taker in (("aspecd", "transport"), ("transport", "aspecd")):
        row = np.array(Protector(method=maker, privacy=privacy)(RAW[0])).round(3)
        with pytest.raises(InputError, match=f"already protected.*{maker}"):
            Protector(method=taker)(row)


def test_nothing_is_balanced_unless_it_is_asked_for():
    raw = strangers(200)
    alone = np.asarray(Protector()(raw))
    np.save("old.npy", raw)
    for words in ([], ["--balance", "--no-balance"]):
        assert "balanc" not in cli("protect", "old.npy", "new.npy", *words).out
        assert np.allclose(np.load("new.npy"), alone, atol=1e-5)
    assert np.allclose(protect_batch(Protector(), list(raw))[0], alone, atol=1e-5)
    assert (
        "can read the others' attributes" in cli("protect", "old.npy", "new.npy", "--balance").out
    )
    balanced, result = protect_batch(Protector(), raw, balance=True)
    for rows in (np.load("new.npy"), balanced):
        assert 0.85 < (rows * alone).sum(axis=1).mean() < 0.995
    assert result.batch == 200 and protect_batch(Protector(), [])[0].shape == (0, 512)
    assert "not balanced" in cli("protect", "old.pkl", "new.pkl", "--balance").out


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_a_stores_people_are_found_wherever_their_rows_lie(order, monkeypatch):
    monkeypatch.setattr("aspecd_fr.migration.store_people._WINDOW", 250)
    truth = np.repeat(np.arange(300), 4)
    truth = np.random.default_rng(0).permutation(truth) if order == "shuffled" else truth
    rows = again(strangers(300)[truth])
    found = store_people(rows.__getitem__, len(rows))
    assert len(set(found)) == len(set(zip(found, truth, strict=True))) == 300


@pytest.mark.parametrize("held", [0, 10**6])
def test_balanced_rows_move_with_their_person(monkeypatch, held):
    monkeypatch.setattr("aspecd_fr.migration.store_parts._ROWS_HELD", held)
    monkeypatch.setattr(balancing, "BATCH_PEOPLE", 150)
    raw = again(np.tile(strangers(300), (3, 1)))
    np.save("old.npy", raw)
    assert protect_store(Protector(), "old.npy", "new.npy", balance=True).batch == 150
    moves = unit(np.load("new.npy") - np.asarray(Protector()(raw)))
    assert (moves[:300] * moves[300:600]).sum(axis=1).mean() > 0.8
    with pytest.raises(InputError, match="already protected"):
        protect_store(Protector(), "new.npy", "twice.npy")


def test_only_an_unchanged_copy_of_the_same_store_is_overwritten(tmp_path):
    raw, other, new = (tmp_path / f"{name}.npy" for name in ("raw", "other", "new"))
    np.save(raw, strangers(120))
    np.save(other, strangers(3, seed=1))
    assert cli("protect", raw, new).code == cli("protect", raw, new).code == 0
    cli("protect", other, new).refused("already exists")
    rows = np.load(new)
    rows[60] = rows[0]
    np.save(new, rows)
    cli("protect", raw, new).refused("already exists")
    assert np.array_equal(np.load(new), rows)


def test_a_path_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Protector("age").save("~/app.protector")
    assert Protector.load(tmp_path / "app.protector").suppress == ("age",)

import itertools
import json
import pickle
import stat
import sys

import faiss
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from support import COMMAND, ROOT, again, cli, noise, process, strangers

from aspecd_fr import AspecdError, InputError, ModulesError, Protected, Protector
from aspecd_fr.protection import module_file
from aspecd_fr.templates import unit
from aspecd_fr.thresholds.impostors import impostor_curve, score_counts

PROFILES = [p for n in (1, 2, 3) for p in itertools.combinations(["age", "ethnicity", "gender"], n)]
RAW = strangers(40)


@pytest.mark.parametrize("method", ["transport", "aspecd"])
@pytest.mark.parametrize("profile", PROFILES)
def test_every_profile_is_shipped(method, profile):
    protect = Protector(profile, method=method)
    protected = protect(RAW)
    assert protected.shape == RAW.shape and protect(RAW[0]).shape == (512,)
    assert np.allclose(np.linalg.norm(protected, axis=1), 1, atol=1e-5)
    assert np.allclose(protect(RAW[3] * 20), protected[3], atol=1e-4)
    assert np.allclose(protect(protected), protected, atol=1e-6)
    assert 0.2 < protect.threshold() < protect.threshold(1e-6) < 1


def test_models_stay_small():
    assert sum(path.stat().st_size for path in (ROOT / "models").rglob("*")) < 40e6


def test_order_matters_only_to_the_papers_method():
    for method, equal in (("transport", True), ("aspecd", False)):
        one, other = (Protector(order, method=method)(RAW) for order in ("gender,ethnicity", None))
        assert np.allclose(one, other, atol=1e-5) == equal


@pytest.mark.parametrize("method", ["transport", "aspecd"])
def test_tightening_equals_protecting_afresh(method):
    strict = Protector("gender,ethnicity,age", method=method)
    assert np.allclose(strict(Protector("gender", method=method)(RAW)), strict(RAW), atol=1e-4)
    with pytest.raises(InputError, match="cannot be undone"):
        Protector("gender", method=method)(strict(RAW))


@pytest.mark.parametrize("profile", PROFILES)
def test_protected_templates_are_known_without_their_mark(profile):
    protect = Protector(profile)
    protected = protect(RAW)
    for bare in (np.array(protected), np.array(protected, np.float16), protected.tolist()):
        assert np.allclose(protect(bare), protected, atol=1e-3)
    with pytest.raises(InputError, match="mix"):
        protect(np.array([RAW[0], protected[1]]))


def test_the_mark_travels():
    protected = Protector("gender", method="aspecd")(RAW)
    for copy in (
        pickle.loads(pickle.dumps(protected)),
        protected[2] / 1,
        np.stack(list(protected)),
    ):
        assert isinstance(copy, Protected) and copy.suppress == ("gender",)
    assert isinstance(protected[0] @ protected[1], np.floating)
    with pytest.raises(InputError, match="other modules"):
        Protector()(protected)


@pytest.mark.parametrize(
    ("templates", "cause"),
    [
        (np.r_[RAW[:2], np.zeros((1, 512))], "row 2.*all zeros"),
        (np.r_[RAW[:1], np.full((1, 512), np.nan)], "row 1.*not finite"),
        (RAW[:, :128], "128 values"),
        (RAW[None], "one a row"),
        ([[1.0] * 512, [1.0]], "differ in length"),
        (["a"] * 512, "numbers"),
    ],
)
def test_bad_templates(templates, cause):
    with pytest.raises(InputError, match=cause):
        Protector()(templates)


@pytest.mark.parametrize("options", [{}, {"method": "aspecd"}])
def test_even_one_row_of_another_recogniser_is_refused(options, tmp_path):
    turned = RAW @ np.linalg.qr(noise(512))[0]
    for foreign in (turned[:1], noise(1), np.ones((1, 512))):
        with pytest.raises(
            InputError, match=r"row 40 .* not a template of the recogniser w600k_mbf"
        ):
            Protector(**options)(np.r_[RAW, foreign])
    coarse = np.round(unit(RAW) * 127)  # as an app may store them
    assert (Protector(**options)(coarse) * Protector(**options)(RAW)).sum(axis=1).min() > 0.9


def added_in_place(stored, raw):
    view = stored[1]
    view += raw[1]
    return stored


def copied_into(stored, raw):
    np.copyto(stored, raw)
    return stored


@pytest.mark.parametrize(
    "mix",
    [
        lambda stored, raw: (stored + raw) / 2,
        lambda stored, raw: 0.1 * raw - stored,
        lambda stored, raw: stored[0] + raw[0].tolist(),
        lambda stored, raw: (stored.T + raw.T).T,
        lambda stored, raw: np.maximum(stored, raw),
        lambda stored, raw: np.where(raw > 0, raw, stored),
        lambda stored, raw: np.stack([stored[0], raw[0]]).mean(axis=0),
        lambda stored, raw: np.append(stored, raw, axis=0),
        lambda stored, raw: np.add(raw, 0, out=stored),
        added_in_place,
        copied_into,
    ],
)
def test_the_mark_does_not_survive_mixing_with_raw_values(mix):
    protect = Protector(method="aspecd")
    with pytest.raises(InputError, match="mixture"):
        protect(mix(protect(RAW), RAW))


@pytest.mark.parametrize("count", [40, 512])
def test_the_mark_survives_scaling_and_averaging(count):
    protect = Protector(method="aspecd")
    stored = protect(strangers(count))
    scaled = 3 * stored / np.linalg.norm(stored, axis=1, keepdims=True)
    assert np.allclose(protect(scaled), stored, atol=1e-5)
    for mean in (stored[:2].mean(axis=0), stored[0] + stored[1], np.mean(stored[:2], axis=0)):
        assert np.allclose(protect(mean), unit(np.asarray(stored)[:2].sum(axis=0)), atol=1e-5)


def test_failing_closed():
    with pytest.raises(ModulesError, match="aspecd-fr train --pack buffalo_l --dataset fairface"):
        Protector(pack="buffalo_l")
    with pytest.raises(ModulesError, match=r"cannot suppress glasses.*aspecd-fr train"):
        Protector("glasses")
    with pytest.raises(ModulesError, match="no method 'x'"):
        Protector(method="x")


def test_a_saved_protector_comes_back_whole(tmp_path):
    saved = Protector("age,gender")
    saved.save(tmp_path / "app.protector")
    loaded = Protector.load(tmp_path / "app.protector")
    assert (loaded.suppress, loaded.threshold()) == (saved.suppress, saved.threshold())
    assert np.array_equal(loaded(RAW), saved(RAW))


def test_malformed_module_files_are_refused(tmp_path):
    content = module_file.to_bytes(Protector(method="aspecd").modules)
    arrays = safetensors.numpy.load(content)
    newer = json.loads(arrays["manifest"].tobytes()) | {"format": module_file.FORMAT + 1}
    arrays["manifest"] = np.frombuffer(json.dumps(newer).encode(), np.uint8)

    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    middle = len(content) * 3 // 4
    cases = [pickle.dumps(Trap()), content[:-9], content[:middle] + b"xxxx" + content[middle + 4 :]]
    for bad in cases:
        with pytest.raises(ModulesError, match="not a well-formed"):
            module_file.from_bytes(bad, "it")
    with pytest.raises(ModulesError, match="newer format"):
        module_file.from_bytes(safetensors.numpy.save(arrays), "it")
    assert not (tmp_path / "ran").exists()


@settings(max_examples=120)
@given(st.data())
def test_a_tampered_manifest_works_or_is_refused(data):
    arrays = safetensors.numpy.load(module_file.to_bytes(Protector(method="aspecd").modules))
    node = manifest = json.loads(arrays["manifest"].tobytes())
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not isinstance(node[key], dict | list) or not node[key] or data.draw(st.booleans()):
            break
        node = node[key]
    node[key] = data.draw(st.sampled_from([None, -1, 1e30, "x", [], {}, [[1]], True]))
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    try:
        protect = Protector(modules=module_file.from_bytes(safetensors.numpy.save(arrays), "it"))
        assert np.isfinite(protect(RAW)).all() and -1 <= protect.threshold() <= 1
    except AspecdError as error:
        assert str(error)


def test_extrapolated_thresholds_match_a_known_distribution():
    from scipy.stats import beta

    samples = (unit(noise(600, seed, 150)) for seed in range(10))
    curves = [impostor_curve(score_counts(rows, np.arange(600))[0]) for rows in samples]
    for rate in (1e-2, 1e-4, 1e-7):
        exact = 2 * beta(74.5, 74.5).isf(rate) - 1
        assert np.mean([curve.threshold(rate) for curve in curves]) == pytest.approx(
            exact, abs=0.01
        )


def test_protecting_a_file(tmp_path):
    raw, out, more = (tmp_path / name for name in ("raw.npy", "out.npy", "more.npy"))
    np.save(raw, np.asfortranarray(RAW))
    before = raw.read_bytes()
    ran = cli("protect", raw, out, "--suppress", "gender", "--old-threshold", 0.3, "--json")
    assert "still holds the raw templates" in ran.err
    expected = Protector("gender").equivalent_threshold(0.3)
    assert ran.lines[0]["equivalent_threshold"] == pytest.approx(expected, abs=1e-4)
    assert np.allclose(np.load(out), Protector("gender")(RAW), atol=1e-6)
    assert stat.S_IMODE(out.stat().st_mode) == 0o600 or sys.platform == "win32"
    cli("protect", out, more, "--suppress", "gender").refused("already protected")
    assert cli("protect", out, more).code == 0
    assert np.allclose(np.load(more), Protector()(RAW), atol=1e-4)
    cli("protect", raw, raw).refused("never overwritten")
    cli("protect", out, raw).refused("already exists")
    assert raw.read_bytes() == before
    np.save(out, RAW)
    cli("protect", out, tmp_path / "new.npy").refused("has changed since")


def test_a_bad_row_is_named_and_nothing_is_written(tmp_path):
    rows = strangers(9000)
    rows[8500] = np.inf
    np.save(tmp_path / "raw.npy", rows)
    assert "row 8500" in cli("protect", tmp_path / "raw.npy", tmp_path / "out.npy").err
    assert [path.name for path in tmp_path.iterdir()] == ["raw.npy"]


@settings(max_examples=150)
@given(st.integers(0, 127), st.binary(min_size=1, max_size=3), st.integers(0, 9000))
def test_a_damaged_numpy_file_works_or_is_refused(tmp_path, at, noise, length):
    np.save(tmp_path / "raw.npy", RAW[:4])
    content = (tmp_path / "raw.npy").read_bytes()
    (tmp_path / "raw.npy").write_bytes((content[:at] + noise + content[at + len(noise) :])[:length])
    ran = cli("protect", tmp_path / "raw.npy", tmp_path / "out.npy")
    if ran.code:
        ran.refused()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's account of memory")
def test_a_file_is_streamed_without_torch(tmp_path):
    np.save(tmp_path / "raw.npy", np.tile(strangers(1000), (200, 1)))
    script = (
        "import runpy, sys\ntry: runpy.run_module('aspecd_fr')\n"
        "finally: print('torch' in sys.modules,"
        "open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    files = tmp_path / "raw.npy", tmp_path / "out.npy"
    ran = process(COMMAND[0], "-c", script, "protect", *files, "--method", "aspecd")
    torch, kilobytes = ran.out.split()[-2:]
    assert (ran.code, torch) == (0, "False")
    assert int(kilobytes) * 1024 < files[0].stat().st_size * 0.7


@pytest.mark.parametrize("kind", ["Flat", "IDMap,Flat", "IDMap2,HNSW16", "IVF4,Flat"])
@pytest.mark.parametrize("metric", [faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2])
def test_protecting_a_faiss_index_keeps_its_ids(tmp_path, kind, metric):
    raw, index = strangers(200), faiss.index_factory(512, kind, metric)
    index.train(raw)
    ids = np.arange(200) if kind == "Flat" else np.arange(200)[::-1] * 7 + 10**12
    index.add(raw) if kind == "Flat" else index.add_with_ids(raw, ids)
    faiss.write_index(index, str(tmp_path / "old.faiss"))
    words = "protect", tmp_path / "old.faiss", tmp_path / "new.faiss", "--no-balance"
    if metric == faiss.METRIC_L2:
        cli(*words).refused("would accept every stranger", "--old-distance")
        words += "--old-distance", 700
    assert cli(*words).code == 0
    new = faiss.read_index(str(tmp_path / "new.faiss"))
    scores, found = new.search(Protector()(raw), 1)
    assert np.array_equal(found[:, 0], ids)
    assert np.allclose(scores, metric == faiss.METRIC_INNER_PRODUCT, atol=1e-4)
    cli("protect", tmp_path / "new.faiss", tmp_path / "twice.faiss").refused("already protected")


def test_saving_never_replaces_another_file(tmp_path):
    for _ in range(2):
        Protector("gender").save(tmp_path / "saved")
    with pytest.raises(InputError, match="already exists"):
        Protector("age").save(tmp_path / "saved")
    assert Protector.load(tmp_path / "saved").suppress == ("gender",)


@pytest.mark.parametrize(("method", "view"), [("transport", np.asarray), ("aspecd", lambda a: a)])
def test_a_raw_row_written_into_protected_ones_is_noticed(method, view):
    protect = Protector(method=method)
    rows = protect(strangers(3))
    rows[1] = rows[2]
    assert np.allclose(protect(rows), rows, atol=1e-6)
    view(rows)[0] = strangers(1)[0]
    for part in (rows, rows[:1]):
        with pytest.raises(InputError):
            protect(part)


def test_a_stricter_old_threshold_gives_a_stricter_new_one():
    new = [Protector().equivalent_threshold(old) for old in np.linspace(-0.5, 0.99, 30)]
    assert (np.diff(new) > 0).all() and new[-1] > 0.98


@pytest.mark.parametrize("people", [30, 1500])
@pytest.mark.parametrize("form", ["cosine", "squared", "plain"])
def test_an_old_threshold_or_distance_keeps_its_rate_on_the_store(tmp_path, form, people):
    raw, files = strangers(1500), (tmp_path / "raw.npy", tmp_path / "out.npy")
    np.save(files[0], np.r_[raw[:people], again(raw[:people]) / 1.25**0.5])

    def apart(rows):
        squares = np.square(rows).sum(axis=1)
        squared = (squares[:, None] + squares - 2 * rows @ rows.T)[np.triu_indices(1500, 1)]
        cosines = (unit(rows) @ unit(rows).T)[np.triu_indices(1500, 1)]
        return {"cosine": -cosines, "squared": squared, "plain": np.sqrt(squared)}[form]

    old = abs(np.quantile(apart(raw), 1e-3))
    option = "--old-threshold" if form == "cosine" else "--old-distance"
    (line,) = cli("protect", *files, option, old, "--json").lines
    new = -line["equivalent_threshold"] if form == "cosine" else line["equivalent_distance"]
    rate = np.mean(apart(np.asarray(Protector()(raw))) < new)
    assert (0.6e-3 if people > 1000 else 0.1e-3) < rate < (1.4e-3 if people > 1000 else 2.5e-3)

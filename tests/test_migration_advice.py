"""The threshold that `protect` advises."""

import faiss
import numpy as np
import pytest
from support import again, cli, names, strangers

from aspecd_fr import Gallery, InputError, Protector, protect_batch
from aspecd_fr.migration import advice
from aspecd_fr.templates import unit

RAW = strangers(30)


def pair_scores(rows, probes=None):
    return (unit(rows if probes is None else probes) @ unit(rows).T)[np.triu_indices(len(rows), 1)]


@pytest.fixture(scope="module")
def lfw(shared):
    stem = shared / "templates/w600k_mbf/lfw"
    people = np.array(stem.with_suffix(".csv").read_text().split()[1:])
    same = (people[:, None] == people)[np.triu_indices(len(people), 1)]
    return np.load(stem.with_suffix(".npy")).astype(np.float32), people, same


@pytest.mark.parametrize("options", [{}, {"balance": True}])
def test_the_advice_for_a_strict_threshold_keeps_the_miss_rate_on_lfw(lfw, options):
    raw, _, same = lfw
    new, result = protect_batch(Protector(), raw, old_threshold=0.5, **options)
    before = np.mean(pair_scores(raw)[same] < 0.5)
    after = pair_scores(new, Protector()(raw))[same]
    assert before - 0.03 < np.mean(after < result.advised_threshold) <= before
    assert np.mean(after < result.threshold) > 1.3 * before and result.advice.keeps_miss_rate


def test_the_advice_for_a_loose_threshold_keeps_the_false_match_rate_on_lfw(lfw):
    raw, people, same = lfw
    new, result = protect_batch(Protector(), {"names": people, "faces": raw}, old_threshold=0.25)
    told = result.advice
    assert told.false_matches_measured and told.misses_measured and not told.keeps_miss_rate
    assert result.advised_threshold == pytest.approx(result.threshold, abs=1e-4)
    for point, rows in ((told.old, raw), (told.advised, new["faces"])):
        matched = pair_scores(rows) >= point.threshold
        assert point.false_match_rate == pytest.approx(matched[~same].mean(), rel=0.2)
        assert point.miss_rate == pytest.approx(1 - matched[same].mean(), abs=0.003)


def test_false_matches_never_pass_both_their_old_rate_and_a_gallerys(tmp_path):
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(30), RAW)
        (profile,) = gallery.info()["profiles"]
    default = protect_batch(Protector(), RAW)[1].advised_threshold
    assert default == pytest.approx(profile["threshold"], abs=1e-3)
    for old in np.arange(0.1, 0.9, 0.05):
        result = protect_batch(Protector(), RAW, old_threshold=old)[1]
        assert min(result.threshold, default) - 1e-4 <= result.advised_threshold
        assert result.advised_threshold <= result.threshold + 1e-4
    assert result.advice.keeps_miss_rate and not result.advice.false_matches_measured


@pytest.mark.parametrize("people", [1, 2, 40])
def test_frames_from_one_sitting_do_not_make_the_advice_strict(people):
    frames = again(np.repeat(strangers(people), 240 // people, axis=0), noise=0.25)
    result = protect_batch(Protector(), frames, old_threshold=0.5)[1]
    assert 0.4 < result.advised_threshold < 0.52 and result.advice.people == people


def test_a_large_store_is_sampled_by_person(monkeypatch):
    monkeypatch.setattr(advice, "SAMPLE", 400)
    store = {"names": names(500) * 4, "embeddings": again(np.tile(strangers(500), (4, 1)))}
    told = protect_batch(Protector(), store, old_threshold=0.5)[1].advice
    assert told.people == 500 and told.misses_measured


def test_a_name_for_everyone_unknown_makes_no_genuine_pairs():
    store = {"names": ["unknown"] * 150, "embeddings": strangers(150)}
    assert protect_batch(Protector(), store)[1].advice.people == 150


@pytest.mark.parametrize(
    ("metric", "distance"),
    [
        ("l2", lambda cosine: (2 - 2 * cosine) ** 0.5),
        ("l2-squared", lambda cosine: 2 - 2 * cosine),
        ("cosine-distance", lambda cosine: 1 - cosine),
    ],
)
def test_the_answer_is_in_the_apps_own_metric(metric, distance):
    cosine = protect_batch(Protector(), RAW, old_threshold=0.45)[1]
    for rows, normalised in ((RAW, True), (unit(RAW), False)):
        options = {"old_distance": distance(0.45), "metric": metric, "normalised": normalised}
        result = protect_batch(Protector(), rows, **options)[1]
        assert result.advised_threshold == pytest.approx(distance(cosine.advised_threshold), 1e-3)
        assert result.distance == pytest.approx(distance(cosine.threshold), 1e-3)


@pytest.mark.parametrize(
    ("rows", "words", "cause"),
    [
        (RAW, "--old-distance 1.0", "whether the app normalises"),
        (RAW, "--old-distance 1.0 --normalised", "which distance"),
        (RAW, "--old-distance 1.0 --metric l2", "--normalised"),
        (RAW, "--old-distance 25 --metric l2-squared", "another metric"),
        (unit(RAW), "--old-distance 1.1", "--metric"),
        (unit(RAW), "--old-distance 25 --metric l2", "every stranger"),
        (RAW, "--old-distance nan", "above 0"),
        (RAW, "--old-threshold 1.2", "old distance"),
        (RAW, "--old-threshold 0.4 --metric l2", "is a cosine"),
        (RAW, "--old-threshold 0.4 --old-distance 1", "not both"),
    ],
)
def test_a_metric_is_asked_for_and_never_guessed(tmp_path, rows, words, cause):
    np.save(tmp_path / "old.npy", rows)
    cli("protect", tmp_path / "old.npy", tmp_path / "new.npy", *words.split()).refused(cause)
    assert len(list(tmp_path.iterdir())) == 1


def test_an_l2_index_tells_its_metric():
    index = faiss.IndexFlatL2(512)
    index.add(unit(RAW))
    cosine = protect_batch(Protector(), RAW, old_threshold=0.45)[1].advised_threshold
    new, result = protect_batch(Protector(), index, old_distance=1.1)
    assert new.search(Protector()(RAW[4:5]), 1)[1] == 4
    assert result.advised_threshold == pytest.approx(2 - 2 * cosine, abs=1e-3)
    assert protect_batch(Protector(), index)[1].advice.metric == "l2-squared"
    with pytest.raises(InputError, match="l2, l2-squared or cosine-distance"):
        protect_batch(Protector(), index, old_distance=1.1, metric="euclidean")


def test_it_says_what_light_privacy_would_give(tmp_path):
    raw = again(np.tile(strangers(150), (3, 1)), noise=1)
    np.save(tmp_path / "old.npy", raw)
    ran = cli(
        "protect", tmp_path / "old.npy", tmp_path / "new.npy", "--old-threshold", 0.3, "--json"
    )
    light = protect_batch(Protector(privacy="light"), raw, old_threshold=0.3)[1].advice
    assert ran.lines[0]["advice"]["light"] == pytest.approx(vars(light.advised))
    assert "--privacy light" in ran.err and light.light is None

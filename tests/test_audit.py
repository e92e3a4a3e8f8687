import itertools
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import again, cli, labelled_set, names, noise, strangers, write_csv

from aspecd_fr import Gallery, Protector
from aspecd_fr.audit import recognition
from aspecd_fr.audit.comparison import run_audit
from aspecd_fr.audit.enrolling import enrolled
from aspecd_fr.audit.evidence import Evidence
from aspecd_fr.audit.leakage import auc, chance, measure_leaks
from aspecd_fr.audit.operating_points import _at
from aspecd_fr.audit.population import populations
from aspecd_fr.audit.subjects import Subject, existing
from aspecd_fr.audit.unlabelled import module_scores, spectral_scores
from aspecd_fr.audit.verdict import _leak
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.templates import unit
from aspecd_fr.training.labels import read_labelled


def crowd(people, photos=2, spread=0.5):
    raw = np.vstack([again(strangers(people), seed, spread) for seed in range(photos)])
    labels = {"gender": np.tile(np.array(["female", "male"])[np.arange(people) % 2], photos)}
    return LabelledTemplates(
        unit(raw), np.array(names(people) * photos), labels, np.full(len(raw), "")
    )


def told_apart(truth, scores):
    return abs(auc(truth, np.c_[-scores, scores]) - 0.5) + 0.5


def audited(*words, out, code=0):
    ran = cli("audit", *words, "--out", out)
    assert ran.code == code, ran.err
    assert {path.name for path in out.iterdir()} == {"report.html", "results.json"}
    page = re.sub(r'src="data:[^"]*"', "", (out / "report.html").read_text())
    return json.loads((out / "results.json").read_text()), page


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return labelled_set(folder, "fit", 1100, 0), labelled_set(folder, "test", 240, 1)


@pytest.fixture(scope="module")
def faces(files):
    return read_labelled(np.load(files[1][0]), files[1][1], ["gender"])


def test_nobody_is_in_two_folds(faces):
    (population,) = populations(faces, 0)
    assert len(set(zip(population.faces.people, population.folds, strict=True))) == 240
    assert (
        np.bincount(population.folds[population.faces.labels["gender"] == "male"]).tolist()
        == [90] * 4
    )


def test_attackers_find_what_is_there_and_nothing_else(faces):
    def keeping(columns, scale=0):
        return lambda rows: rows * np.where(np.isin(np.arange(96), columns), 1, scale).astype("f4")

    cases = {
        "erased": keeping(range(28, 96)),
        "means only": keeping([*range(24), *range(28, 96)]),
        "faint": keeping(range(28, 96), scale=0.05),
    }
    results = run_audit(
        Evidence(faces, len(faces)),
        [Subject(name, ("gender",), case, ()) for name, case in cases.items()],
    )
    erased, means, faint = (
        {name: figure["value"] for name, figure in leak["protected"]["aucs"].items()}
        for leak in (
            m["populations"]["everyone"]["attributes"]["gender"] for m in results["methods"]
        )
    )
    assert max(erased.values()) < 0.66
    assert means["logistic"] < 0.62 and means["quadratic"] > 0.9
    assert means["gaussian"] > 0.9 and means["lookalikes"] > 0.75
    assert means["several"] > means["quadratic"]
    assert faint["neighbours"] < 0.65 and faint["inverting"] > 0.9


def test_chance_is_what_shuffled_labels_give():
    generator, best, faces = np.random.default_rng(0), [], crowd(80, photos=1)
    for seed in range(20):
        labels = {"gender": generator.permutation(faces.labels["gender"])}
        (people,) = populations(
            replace(faces, templates=unit(noise(80, seed, 32)), labels=labels), 0
        )
        leak = measure_leaks(people, people.faces.templates, None, 0)["gender"]
        best.append(leak.folds(leak.worst()).mean())
    luck = chance(people.class_sizes("gender"), len(leak.aucs))
    assert np.median(best) == pytest.approx(luck["typical"], abs=0.03)
    assert np.mean(np.array(best) > luck["rarely_above"]) <= 0.15


def test_classes_that_agree_too_well_are_found_without_labels():
    rows, truth = unit(noise(400, length=60)), np.arange(400) % 2
    assert max(told_apart(truth, own) for own in spectral_scores(rows).T) < 0.6
    for own in (truth == 0, truth == 1):
        left, _, right = np.linalg.svd(rows[own] - rows[own].mean(axis=0), full_matrices=False)
        rows[own] = left @ right
    assert told_apart(truth, spectral_scores(unit(rows))[:, -1]) > 0.95


def test_the_class_maps_give_away_people_whom_they_do_not_fit():
    protector = Protector()
    module, truth = protector.modules.module(protector.suppress), np.arange(600) % 2
    core = module.core
    (gender,) = (code for code in core.codes if code.attribute == "gender")
    alike = core.reduction(unit(strangers(600)))  # the same kind of face, down either class's way
    weights = np.eye(len(gender.cells), dtype=np.float32)[gender.cells.argmax(axis=0)[truth]]
    scores = module_scores(module, core.carrying(alike, weights) @ core.output)["maps"]["gender"]
    assert auc(truth, scores) > 0.8


def test_what_is_audited_is_what_enrolment_stores(tmp_path):
    protector, few = Protector(), crowd(30, photos=3)
    ours = enrolled(protector, few)
    with Gallery(tmp_path / "few.gallery") as gallery:
        gallery.enroll_templates(few.people.tolist(), few.templates)
        for name, template in ours.templates.items():
            assert np.allclose(gallery.export(name)["template"], template, atol=2e-3)
    assert (len(ours.templates), ours.batch) == (30, 0)
    many = crowd(120, photos=1)
    balanced = enrolled(protector, many)
    stored = np.array([balanced.templates[name] for name in many.people])
    assert balanced.batch == 120
    assert 0.85 < np.mean((stored * np.asarray(protector(many.templates))).sum(axis=1)) < 0.999


def test_the_cost_is_that_of_the_products_own_decisions():
    protector, misses = Protector(), []
    (people,) = populations(crowd(20, 4, 1.2), 0)
    for person in range(20):
        pairs = itertools.combinations(people.faces.templates[people.people == person], 2)
        misses += [not protector.compare(*pair) for pair in pairs]
    side = recognition.photos(protector, people, np.arange(80))
    errors = recognition.errors_at_own_threshold(protector, people, side, side)
    assert (errors["genuine_pairs"], errors["impostor_pairs"]) == (120, 2 * 45 * 16)
    assert errors["raw_fnmr"] < errors["fnmr"] == np.mean(misses) < 1


def test_a_sure_leak_is_told_before_a_larger_fluke():
    def leak(value, luck):
        figures = {"auc": value, "raw_auc": 1, "sr": 2 - 2 * value}
        luck = {"typical": 0.55, "rarely_above": luck}
        return {name: {"value": own} for name, own in figures.items()} | {"chance": luck}

    def told(**leaks):
        populations = {name: {"attributes": {"age": {"worst": own}}} for name, own in leaks.items()}
        return _leak("age", {"populations": populations})[0]

    assert "0.62 in large" in told(small=leak(0.7, 0.8), large=leak(0.62, 0.55))
    assert "neither shown" in told(small=leak(0.7, 0.8))
    assert "no better than chance" in told(large=leak(0.53, 0.55))


def test_matched_points_are_interpolated():
    points = [{"eer": 0.0, "sr": 0.0}, {"eer": 0.1, "sr": 0.2}, {"eer": 0.3, "sr": 0.8}]
    assert _at(points, "eer", 0.2) == pytest.approx({"eer": 0.2, "sr": 0.5})
    assert _at(points, "eer", 0.4) is None


def test_methods_side_by_side(files, tmp_path):
    hostile = tmp_path / "l.csv"
    hostile.write_text(files[1][1].read_text().replace(",male", ",<script>$\\x$</script>"))
    words = "audit", files[1][0], "--labels", hostile, "--suppress", "gender", "--out", tmp_path
    ran = cli(*words, "--fit", *files[0], "--method", "transport,aspecd", "--strengths", "1,0.3")
    assert ran.code == 0, ran.err
    results, page = (
        json.loads((tmp_path / "results.json").read_text()),
        (tmp_path / "report.html").read_text(),
    )
    assert [(m["name"], m["strength"]) for m in results["methods"]][:3] == [
        ("transport", 1),
        ("transport", 0.3),
        ("aspecd", 1),
    ]
    assert results["methods"][0]["headline"]["attributes"]["gender"]["paper"]["sr"]["value"] > 0.6
    assert [table["matched"] for table in results["matched"]] == ["eer", "auc gender"]
    assert (
        page.count("data:image/png") == 5
        and "<script" not in page
        and "http" not in page.replace("http-equiv", "").split("<img")[0]
    )
    assert page.index("Chance alone gives") < page.index("<img")


def test_the_templates_of_the_fit_are_noticed():
    faces = crowd(40)
    modules = replace(Protector().modules, fitted_on=faces.fingerprint(), leaks=True)
    first, second, *_ = run_audit(Evidence(faces, 80), [existing(modules, "gender")])["verdict"]
    assert first.startswith("These figures are not valid") and "so few people" in second


def test_a_key_changes_nothing(tmp_path, monkeypatch):
    faces, raw = crowd(40), tmp_path / "raw.npy"
    np.save(raw, faces.templates)
    rows = zip(faces.people, faces.labels["gender"], strict=True)
    write_csv(tmp_path / "raw.csv", ["person", "gender"], rows)
    monkeypatch.setattr("aspecd_fr.audit.report.draw", lambda *_: {})
    plain, _ = audited(raw, out=tmp_path / "plain")
    assert (plain["people"], plain["model_labelled"]) == ("named", ["ethnicity"])
    cli("keygen", tmp_path / "key")
    Protector(key=tmp_path / "key").save(tmp_path / "keyed.safetensors")
    assert audited(raw, "--modules", tmp_path / "keyed.safetensors", out=tmp_path / "a")[0] == plain
    monkeypatch.setenv("ASPECD_FR_KEY", str(tmp_path / "key"))
    assert audited(raw, out=tmp_path / "b")[0] == plain


def test_options_and_spoilt_rows(tmp_path):
    faces, table = crowd(40), tmp_path / "labels.csv"
    np.save(tmp_path / "raw.npy", faces.templates)
    rows = [f"p{row % 40},{'жм'[row % 2]},{'blur' * (row >= 60)}" for row in range(80)]
    table.write_text("\n".join(["person,gender,damage", *rows]), encoding="cp1251")
    options = "--labels", table, "--encoding", "cp1251", "--privacy", "strong"
    results, page = audited(tmp_path / "raw.npy", *options, "--suppress=gender", out=tmp_path / "o")
    method = results["methods"][0]
    assert results["labels"] == "given" and results["populations"]["everyone"]["templates"] == 60
    assert method["populations"]["everyone"]["attributes"]["gender"]["classes"] == ["ж", "м"]
    assert Protector(privacy="strong").modules.digest in page and "strong privacy" in page
    assert any("unbalanced" in line for line in results["cautions"])


def test_refusals(tmp_path):
    np.save(tmp_path / "few.npy", again(strangers(9)))
    assert "too few people" in cli("audit", tmp_path / "few.npy", "--out", tmp_path).err
    np.save(tmp_path / "done.npy", Protector()(strangers(9)))
    cli("audit", tmp_path / "done.npy", "--out", tmp_path).refused("already protected")
    few = "audit", tmp_path / "few.npy", "--out"
    cli(*few, tmp_path / "done.npy").refused("names a folder")
    table = write_csv(tmp_path / "l.csv", ["person", "gender"], [(n, "male") for n in names(9)])
    cli(*few, tmp_path, "--labels", table).refused("gender", "1 different labels")


def test_a_gallery_beside_one_at_a_time(shared, tmp_path):
    np.save(tmp_path / "raw.npy", np.load(shared / "templates/w600k_mbf/dev.npy")[::16])
    results, page = audited(tmp_path / "raw.npy", out=tmp_path / "out")
    assert (results["labels"], results["people"]) == ("model-labelled", "guessed")
    assert "model-labelled" in page and "The cost in recognition is not known" in page
    gender = results["methods"][0]["headline"]["attributes"]["gender"]
    assert gender["one_template"]["raw_auc"]["value"] > 0.9
    assert gender["one_template"]["auc"]["value"] < 0.75 and gender["stored"]["auc"]["value"] < 0.7
    stored = results["methods"][0]["populations"]["everyone"]["stored"]
    roles = {attacker.split()[0] for attacker in stored["attributes"]["gender"]["aucs"]}
    assert stored["batch"] > 400 and roles == {"unlabelled", "outsider", "insider", "acquaintance"}
    assert results["date"] in page and "w600k_mbf" in page
    assert not re.search(r"±|>-\d|\bnan\b|\bNone<|\btrue\b", page)


def test_a_folder_of_photos(shared, tmp_path):
    folders = sorted((shared / "lfw/photos").iterdir(), key=lambda f: (-len([*f.iterdir()]), f))[
        :20
    ]
    for folder in folders:
        (tmp_path / "photos" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:4]:
            shutil.copy(photo, tmp_path / "photos" / folder.name)
    (tmp_path / "photos" / "broken.jpg").write_bytes(b"no photo")
    rows = [(folder.name, "ab"[number % 2]) for number, folder in enumerate(folders[:18])]
    table = write_csv(tmp_path / "people.csv", ["person", "gender"], rows[::-1])
    results, _ = audited(tmp_path / "photos", "--labels", table, out=tmp_path / "out", code=3)
    assert results["populations"] == {"everyone": {"people": 20, "templates": 80}}
    assert results["inputs"] == {"offered": 81, "skipped": 1}
    method = results["methods"][0]
    assert method["populations"]["everyone"]["attributes"]["gender"]["classes"] == ["a", "b"]
    cost = method["headline"]["own_threshold"]
    assert cost["genuine_pairs"] == 120 and cost["fnmr"] < 0.15

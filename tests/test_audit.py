"""The audit as its users meet it: the command, `audit_people`, and what they say."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import again, cli, labelled_set, names, noise, strangers, write_csv

from aspecd_fr import Gallery, InputError, LabelledTemplates, Protector
from aspecd_fr.audit.intervals import Figure
from aspecd_fr.audit.job import audit_people
from aspecd_fr.audit.table import KEY, MISSES, NO_KEY, SEALED, Cell
from aspecd_fr.audit.verdict import leak_words, recommend
from aspecd_fr.names import PRIVACIES
from aspecd_fr.protection.reference import Reference, describe, reference_for
from aspecd_fr.training.labels import read_labelled


def site(folder, people, photos=2):
    """Made-up people whose labels have nothing to do with their templates."""
    raw = np.vstack([again(strangers(people), seed) for seed in range(photos)])
    np.save(folder / "raw.npy", raw)
    rows = [(name, "fm"[n % 2], "ab"[n // 2 % 2]) for n, name in enumerate(names(people))]
    write_csv(folder / "raw.csv", ["person", "gender", "ethnicity"], rows * photos)
    return folder / "raw.npy"


def audited(*words, out, code=0):
    ran = cli("audit", *words, "--out", out)
    assert ran.code == code, ran.err
    assert {path.name for path in out.iterdir()} == {"report.html", "results.json"}
    return ran, json.loads((out / "results.json").read_text()), (out / "report.html").read_text()


def cell(audit, *where):
    (found,) = (c for c in audit.table if (c.holder, c.measure, c.privacy) == where)
    return found


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return labelled_set(folder, "fit", 1100, 0), labelled_set(folder, "test", 240, 1)


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    """Writes one photo each of some people whom the modules were not fitted to."""
    stem = shared / "templates/w600k_mbf/dev"
    faces = read_labelled(np.load(f"{stem}.npy"), f"{stem}.csv", [])
    faces = faces.take(faces.sources == "utkface")
    rows = np.random.default_rng(0).permutation(np.unique(faces.people, return_index=True)[1])

    def write(people):
        own, folder = faces.take(rows[:people]), tmp_path_factory.mktemp("real")
        np.save(folder / "raw.npy", own.templates)
        columns = own.people, own.labels["gender"], own.labels["ethnicity"]
        write_csv(folder / "raw.csv", ["person", "gender", "ethnicity"], zip(*columns, strict=True))
        return folder / "raw.npy"

    return write


def test_every_holder_attribute_and_level_and_a_command_that_works(tmp_path, monkeypatch):
    ran, results, page = audited(site(tmp_path, 110), "--json", out=tmp_path / "out")
    (shown,) = ran.lines
    assert shown["table"] == results["table"]
    assert {(own["holder"], own["measure"], own["privacy"]) for own in shown["table"]} == {
        (holder, measure, level)
        for holder in ("no_key", "sealed", "key", "key_and_photos")
        for measure in ["gender", "ethnicity"] + [MISSES] * (holder in ("no_key", "sealed"))
        for level in PRIVACIES
    }
    for own in shown["table"]:
        if own["holder"] != SEALED or own["measure"] == MISSES:
            assert own["figure"]["low"] <= own["figure"]["value"] <= own["figure"]["high"]
    assert ran.err.index("Read by") < ran.err.index(shown["command"])
    assert page.index("Read by") < page.index("Recommendation") < page.index("What was audited")
    assert not re.search(r"\bnan\b|\bNone\b|https?:|\bp\d+\b", page)
    monkeypatch.chdir(tmp_path)
    assert cli(*shlex.split(shown["command"].replace("~", str(tmp_path / "keys")))[1:]).code == 0
    info = cli("info", "site.gallery", "--json").lines[0]
    assert (info["people"], info["sealed"], info["privacy"]) == (110, True, shown["privacy"])


def test_the_same_seed_gives_the_same_report_and_a_key_changes_nothing(tmp_path, monkeypatch):
    words = site(tmp_path, 110, photos=1), "--privacy", "strong"
    _, results, page = audited(*words, out=tmp_path / "a")
    assert results["methods"][0]["headline"]["batch"] == 110 and results["privacy"] == "strong"
    assert audited(*words, "--seed", 1, out=tmp_path / "b")[1]["table"] != results["table"]
    cli("keygen", tmp_path / "key")
    monkeypatch.setenv("ASPECD_FR_KEY", str(tmp_path / "key"))
    assert audited(*words, out=tmp_path / "b")[1:] == (results, page)
    Protector().save(tmp_path / "keyed")
    keyed = audit_people(words[0], modules=tmp_path / "keyed", privacy="strong")
    assert keyed.verdict == results["verdict"]


def test_a_small_audit_never_looks_safer(real):
    small, large = (
        audit_people(real(n), privacy="standard", suppress="gender") for n in (60, 1200)
    )
    for holder in (NO_KEY, KEY):
        few, many = (cell(own, holder, "gender", "standard") for own in (small, large))
        assert few.figure.high > 0.95 > many.figure.high
        assert few.figure.low <= many.figure.value and few.reference > 0.7
    assert cell(large, NO_KEY, "gender", "standard").raw.low > 0.9
    assert "too few labelled people" in small.verdict[1]
    assert "gender may be easy to read" in small.verdict[2]
    assert not any("easy to read" in line for line in large.verdict if "no key" in line)
    leaks = large.methods[0].headline.attributes["gender"]
    assert leaks["acquaintance"].attacker == "photos edits"
    assert leaks["acquaintance"].auc.low > leaks["stored"].auc.value + 0.1


def test_the_smallest_site_gets_the_reference_figures(tmp_path):
    audit, reference = audit_people(site(tmp_path, 5)), reference_for(Protector().modules)
    assert all(own.figure is None for own in audit.table)
    assert f"not known, reference {reference.auc('gender'):.2f})" in audit.verdict[2]
    assert f"{reference.missed:.1%}" in audit.verdict[-2] and audit.privacy == "standard"
    audit.save(tmp_path)
    assert "not known" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("auc", "raw", "words"),
    [
        (Figure(0.55, 0.5, 0.6), 0.99, "age is hard to read (AUC 0.50 to 0.60)"),
        (Figure(0.63, 0.6, 0.7), 0.99, "age is partly readable (AUC 0.60 to 0.70)"),
        (
            Figure(0.55, 0.5, 0.99),
            0.56,
            "age may be easy to read (AUC 0.50 to 0.99, reference 0.70)",
        ),
        (Figure(0.97, 0.93, 1), 0.9, "age is easier to read than it was with no protection"),
        (
            None,
            0.9,
            "age may be easy to read (AUC not known, reference 0.70)",
        ),
    ],
)
def test_words_follow_from_the_interval(auc, raw, words):
    before = Figure(raw, raw - 0.05, 1)
    assert leak_words(Cell("", KEY, "age", "light", auc, before, 0.7)).startswith(words)


@pytest.mark.parametrize(
    ("standard", "strong", "level"),
    [
        ((0.02, 0.03), (0.025, 0.039), "strong"),
        ((0.02, 0.03), (0.025, 0.05), "standard"),
        ((0.03, 0.2), (0.04, 0.3), "standard"),
        ((0.05, 0.07), (0.06, 0.09), "light"),
    ],
)
def test_the_recommended_level_follows_the_cost(standard, strong, level):
    ends = {"light": (0.015, 0.03), "standard": standard, "strong": strong}
    raw = Figure(0.01, 0.005, 0.02)
    row = [Cell("", SEALED, MISSES, name, Figure(own[0], *own), raw) for name, own in ends.items()]
    assert recommend(row, "")[0] == level


def test_another_programs_templates(files, tmp_path):
    (raw, table), own = files[1], tmp_path / "own.npy"
    np.save(own, np.load(raw)[:, 28:] / np.linalg.norm(np.load(raw)[:, 28:], axis=1)[:, None])
    ran, results, page = audited(raw, "--protected", own, out=tmp_path / "out")
    (method,) = results["methods"]
    leak = method["headline"]["attributes"]["gender"]["one_template"]
    assert leak["raw_auc"]["low"] > 0.9 and leak["auc"]["low"] == 0.5
    assert leak["sr"]["low"] < 0.5 < leak["sr"]["value"]  # 240 people cannot vouch for it
    assert method["headline"]["verification"]["eer"]["protected"]["value"] < 0.01
    assert results["command"] is None and "SR gender" in ran.out and "Recommendation" not in page
    louder = np.load(own) * (1 + np.arange(720) // 3 % 2)[:, None]
    found = audit_people(np.load(raw), labels=table, protected=louder).methods[0].headline
    assert found.attributes["gender"]["worst"].aucs["length"] == 1
    with pytest.raises(InputError, match="3,300 protected templates and 720 raw"):
        audit_people(raw, protected=files[0][0])
    cli("audit", raw, "--protected", own, "--method=aspecd", "--out", tmp_path).refused("in place")


def test_methods_side_by_side(files, tmp_path):
    hostile = tmp_path / "l.csv"
    lines = files[1][1].read_text().splitlines()
    hostile.write_text("\n".join([f"{lines[0]},source", *(f"{own},<script>" for own in lines[1:])]))
    words = files[1][0], "--labels", hostile, "--suppress", "gender", "--fit", *files[0]
    ran, results, page = audited(
        *words, "--method", "transport,leace", "--strengths", "0.5,1", out=tmp_path / "out"
    )
    tried = [(method["name"], method["strength"]) for method in results["methods"]]
    assert tried == [("transport", 1), ("transport", 0.5), ("leace", 1), ("leace", 0.5)]
    transport, _, leace, _ = (
        method["headline"]["attributes"]["gender"]["one_template"] for method in results["methods"]
    )
    assert transport["sr"]["value"] > leace["sr"]["value"] + 0.3
    assert "leace, strength 0.5" in ran.out and "&lt;script" in page and "<script" not in page


def test_a_few_of_the_people_of_the_fit_are_noticed(tmp_path):
    count = 40_000
    raw, blank = strangers(count), np.full(count, "")
    fitted_on = LabelledTemplates(raw, blank, {}, blank).fingerprint()
    Protector(modules=replace(Protector().modules, fitted_on=fitted_on)).save(tmp_path / "m")
    embedded_anew = again(raw[1000:1090], noise=0.03)
    for templates, valid in ((embedded_anew, False), (strangers(90, seed=1), True)):
        audit = audit_people(templates, modules=tmp_path / "m", privacy="standard")
        assert audit.verdict[0].startswith("These figures are not valid") != valid


def test_people_whom_the_shipped_modules_were_fitted_to_are_noticed(shared):
    raw = np.load(shared / "templates/w600k_mbf/train.npy", mmap_mode="r")[12_000:12_090]
    assert audit_people(raw, privacy="standard").methods[0].fitted_to_these_people


def test_fairfaces_own_table(tmp_path):
    np.save(tmp_path / "raw.npy", strangers(40))
    rows = [(f"val/{n}.jpg", "MF"[n % 2], ("White", "East Asian")[n // 20]) for n in range(40)]
    table = write_csv(tmp_path / "labels.csv", ["file", "gender", "race"], rows)
    words = tmp_path / "raw.npy", "--labels", table, "--privacy", "standard"
    ran, results, _ = audited(*words, out=tmp_path / "out")
    assert (results["labels"], results["people"]) == ("given", "guessed")
    assert len(results["populations"]["everyone"]["classes"]["ethnicity"]) == 2
    assert "were not used: 'file'\n" in ran.err


def test_sources_spoilt_rows_guessed_labels_and_encodings(tmp_path):
    np.save(tmp_path / "raw.npy", strangers(150))
    sources = ["large"] * 110 + ["small", "tiny"] * 20
    rows = [f"p{n},{'жм'[n % 2]},{sources[n]},{'blur' * (n < 5)}" for n in range(150)]
    (tmp_path / "raw.csv").write_text("\n".join(["person,gender,source,damage", *rows]), "cp1251")
    audit = audit_people(tmp_path / "raw.npy", encoding="cp1251", privacy="standard")
    people = {name: own["people"] for name, own in audit.populations.items()}
    assert people == {"large": 105, "the others": 40}
    assert audit.populations["large"]["classes"]["gender"] == ["ж", "м"]
    assert audit.model_labelled == ("ethnicity",) and "model-labelled" in audit.cautions[0]
    assert [own.batch for own in audit.methods[0].populations.values()] == [105, 0]


def test_refusals(tmp_path):
    def refused(people, *words, options=()):
        cli("audit", people, "--out", tmp_path / "out", *options).refused(*words)

    Gallery(tmp_path / "staff.gallery").close()
    refused(tmp_path / "staff.gallery", "A gallery holds no raw templates", "photos")
    refused("postgresql://me:secret@127.0.0.1/staff", "A gallery holds", "me:***@")
    refused(tmp_path / "nowhere", "does not exist")
    np.save(tmp_path / "done.npy", Protector()(strangers(9)))
    refused(tmp_path / "done.npy", "already protected")
    np.save(few := tmp_path / "few.npy", strangers(9))
    cli("audit", few, "--out", few).refused("needs a folder")
    table = write_csv(tmp_path / "l.csv", ["person", "gender"], [(n, "male") for n in names(9)])
    refused(few, "gender", "1 different labels", options=["--labels", table])
    refused(few, "has no rows", options=["--labels", write_csv(table, ["person", "gender"], [])])
    refused(few, "strengths", options=["--strengths", "2"])
    with pytest.raises(InputError, match="give a table of labels with the column 'ethnicity'"):
        audit_people(noise(9, length=64), protected=noise(9))


def test_a_folder_of_photos(shared, tmp_path):
    folders = sorted((shared / "lfw/photos").iterdir(), key=lambda f: (-len([*f.iterdir()]), f))
    for folder in folders[:18]:
        (tmp_path / "photos" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:2]:
            shutil.copy(photo, tmp_path / "photos" / folder.name)
    (tmp_path / "photos" / "broken.jpg").write_bytes(b"no photo")
    rows = [(folder.name, "ab"[number % 2]) for number, folder in enumerate(folders[:16])]
    table = write_csv(tmp_path / "people.csv", ["person", "gender"], rows[::-1])
    words = tmp_path / "photos", "--labels", table, "--privacy", "standard"
    _, results, page = audited(*words, out=tmp_path / "out", code=3)
    people = results["populations"]["everyone"]
    assert (people["people"], people["templates"], people["classes"]["gender"]) == (18, 36, [*"ab"])
    assert results["inputs"] == {"offered": 37, "skipped": 1}
    assert results["methods"][0]["headline"]["gallery"]["unsealed"]["fnmr"]["value"] < 0.15
    assert not any(folder.name in page + json.dumps(results) for folder in folders[:18])


def test_reference_figures_are_for_the_shipped_modules_alone():
    light, standard, strong = (reference_for(Protector(privacy=p).modules) for p in PRIVACIES)
    assert light.auc("gender") > standard.auc("gender") > strong.auc("gender")
    assert light.raw_missed < light.missed < standard.missed < strong.missed
    modules = Protector().modules
    gender, cost = describe(modules, ("age", "gender"))
    assert f"{standard.auc('gender'):.0%}" in gender and f"{standard.missed:.1%}" in cost
    fewer = dict(list(modules.profiles.items())[:2])
    for other in (Protector(method="aspecd").modules, replace(modules, profiles=fewer)):
        assert describe(other)[0].startswith("No reference figures")


def test_a_batch_gets_the_reference_of_one_that_is_no_larger():
    reference = Reference(0, 0, {}, {"age": {"0": 0.9, "300": 0.8, "1500": 0.6}})
    assert [reference.auc("age", n) for n in (0, 299, 300, 1499, 9000)] == [0.9, 0.9, 0.8, 0.8, 0.6]

import hashlib
import json
import shlex
import shutil
import sys

import numpy as np
import pytest
from conftest import CACHE
from support import (
    again,
    cli,
    labelled_set,
    other_recogniser,
    process,
    serving,
    strangers,
    write_csv,
)
from training_support import AGES, GENDERS, RACES, WITHOUT_TORCH, parquet, sface_model

from aspecd_fr import Gallery, InputError, Protector
from aspecd_fr.names import PRIVACIES
from aspecd_fr.numeric.people import guess_people
from aspecd_fr.training.job import train
from aspecd_fr.training.sources import fairface


def test_repeated_people_are_found():
    raw = strangers(200)
    people = guess_people(np.r_[raw, again(raw[:50]), again(raw[:50], seed=2)])
    assert len(set(people)) == 200 and (people[200:] == np.tile(people[:50], 2)).all()


def test_any_attribute_of_any_recogniser(tmp_path):
    raw, labels = labelled_set(tmp_path, "fit", 1000, 0)
    words = "train", raw, "--labels", labels, "--suppress", "Glasses,gender"
    cli(*words, "--out", tmp_path / "m").refused("96 values", "--recogniser")
    (line,) = cli(*words, "--recogniser", "toy", "--out", tmp_path / "m", "--json").lines
    assert line["privacies"] == list(PRIVACIES) and ["gender", "glasses"] in line["profiles"]
    options = {"labels": labels, "suppress": ["glasses", "gender"], "recogniser": "toy"}
    twin = train(np.load(raw), **options, out=tmp_path / "same")
    first = (tmp_path / "m" / "transport.safetensors").read_bytes()
    assert twin.modules.read_bytes() == first
    assert (
        "aspecd-fr train fit.npy --labels fit.csv --suppress glasses,gender --recogniser toy"
        in (tmp_path / "m" / "transport.md").read_text()
    )
    others = np.load(labelled_set(tmp_path, "other", 1000, 1)[0])

    def gap(rows, period):
        member = np.arange(len(rows)) // period % 2 == 0
        return np.linalg.norm(rows[member].mean(axis=0) - rows[~member].mean(axis=0))

    protected = Protector("gender", modules=tmp_path / "m")(others)
    assert (
        gap(protected, 3) < 0.15 < 0.3 < gap(Protector("none", modules=tmp_path / "m")(others), 3)
    )
    with Gallery(tmp_path / "g", modules=tmp_path / "m") as gallery:
        gallery.enroll_templates(list("abc"), others[:9:3])
        assert [m.candidates[0].person for m in gallery.search_templates(others[1:9:3])] == list(
            "abc"
        )
    train(raw, **options, out=tmp_path / "m", privacy="strong")
    assert Protector(modules=tmp_path / "m").modules.privacy == "strong"
    assert [path.read_bytes() for path in (tmp_path / "m" / "replaced").iterdir()] == [first]


def test_training_refuses_what_it_cannot_use(tmp_path, people, pack):
    raw, labels = labelled_set(tmp_path, "few", 20, 0)
    words = "train", raw, "--labels", labels, "--recogniser", "toy", "--out", tmp_path / "m"
    cli(*words).refused("there are 20, and 1,000 are needed")
    cli(*words, "--suppress", "beard").refused("lacks the column 'beard'")
    cli(*words[:-2]).refused("must know ethnicity and gender", "--out")
    for source in ([raw], ["--photos", people]):
        cli("train", *source, "--out", tmp_path / "m").refused("not adapted", "aspecd-fr enroll")
    cli("train", "--dataset", people).refused("w600k_mbf needs no training", "--pack")
    other = "--pack", other_recogniser(pack, tmp_path / "pack"), "--out", tmp_path / "m"
    cli("train", "--photos", people, *other).refused("at most 12, and", "are needed")
    cli("train", "--dataset", people, *other).refused("is not FairFace", "--photos")
    cli("train", "--dataset", people, "--photos", people, *other).refused("12 photos", "1,000")
    cli("train", "--photos", people, "--photos", people / "p0", *other).refused("same photos")
    # These would otherwise fail only after an hour of embedding.
    cli("train", "--dataset", people, *other[:2], "--suppress", "age").refused("must know")
    cli("train", "--dataset", people, *other, "--suppress", "gendre").refused("'gendre'")
    cli("train", "--dataset", people, *other[:3], raw / "m").refused("cannot write")
    assert not (tmp_path / "m").exists()


def test_a_new_attribute_joins_the_usual_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path))
    shipped, glasses = Protector(), np.arange(2600) % 2
    raw = strangers(2600) + 0.2 * strangers(1, seed=8) * (2 * glasses[:, None] - 1)

    def add_glasses(people):
        np.save(tmp_path / "raw.npy", raw[:people])
        labels = write_csv(tmp_path / "l.csv", ["person", "glasses"], enumerate(glasses[:people]))
        return cli("train", tmp_path / "raw.npy", "--labels", labels, "--suppress", "glasses")

    def readable(rows):
        scores = rows[1600:] @ (rows[600:1600].T @ (2 * glasses[600:1600] - 1))
        return np.mean((scores > np.median(scores)) == glasses[1600:])

    add_glasses(200).refused("there are 200, and 4")
    assert add_glasses(600).code == 0
    assert np.allclose(Protector()(raw[:9]), shipped(raw[:9]), atol=1e-5)
    hiding = Protector("ethnicity,gender,glasses")
    assert readable(np.asarray(shipped(raw))) > 0.9 and readable(np.asarray(hiding(raw))) < 0.7
    with Gallery(tmp_path / "g", privacy="strong") as gallery:
        gallery.enroll_templates(map(str, range(150)), raw[:150], hiding.suppress)
        bare = np.array(gallery.export("7")["template"])
    strong = Protector(hiding.suppress, privacy="strong")
    assert np.allclose(strong(bare), bare, atol=1e-3)


def test_a_new_attribute_from_a_folder_of_photos(people, tmp_path, monkeypatch):
    monkeypatch.setattr("aspecd_fr.training.train._PEOPLE_A_VALUE", 0)
    folder = shutil.copytree(people, tmp_path / "faces")
    write_csv(folder / "labels.csv", ["person", "hat"], [(f"p{n}", n % 2) for n in range(6)])
    made = train(photos=folder, suppress="hat", out=tmp_path / "m")
    assert Protector(modules=made.modules).suppress == ("ethnicity", "gender", "hat")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    raw, labels = labelled_set(tmp_path, "fit", 60, 0)
    for package in ("torch", "jinja2"):
        monkeypatch.setitem(sys.modules, package, None)
    words = "train", raw, "--labels", labels, "--recogniser", "toy", "--out", tmp_path / "m"
    cli(*words, "--method", "aspecd").refused('pip install ".[aspecd]"')
    cli(*words).refused("too few people")  # the default method needs neither package
    cli("train", "--dataset", tmp_path).refused('pip install ".[train]"')
    monkeypatch.undo()  # importing SciPy trips over a torch that is None
    monkeypatch.setitem(sys.modules, "jinja2", None)
    cli("audit", raw, "--out", tmp_path).refused('pip install ".[audit]"')


def test_protected_templates_are_not_trained_on(tmp_path):
    labels = write_csv(tmp_path / "l.csv", ["person", "gender"], zip("ab", "fm", strict=True))
    with pytest.raises(InputError, match="already protected"):
        train(np.array(Protector()(strangers(2))), labels=labels, out=tmp_path / "m")


def hub(files):
    """Enough of Hugging Face's API to download a data set."""
    commit = "a" * 40

    def answer(method, path):
        path = path.split("?")[0].replace("%2F", "/")
        if "/tree/" in path:
            entries = [
                {"type": "file", "path": n, "size": len(c), "oid": commit} for n, c in files.items()
            ]
            return 200, {}, json.dumps(entries).encode()
        if path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            return (
                200,
                {},
                json.dumps(
                    {"id": fairface.REPOSITORY, "sha": commit, "siblings": siblings}
                ).encode(),
            )
        content = files[path.split(f"{commit}/")[1]]
        if content == b"broken":
            return 404, {}, b""
        return (
            200,
            {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'},
            content,
        )

    return answer


# So few people would be refused, and a real set's thousands would take too long.
FEW_PEOPLE = """
from aspecd_fr.methods.transport import Transport
from aspecd_fr.training.sources import gathering
Transport.people_needed = lambda *_: 100
gathering.FEWEST_IN_POPULATION = 50
"""


def test_another_recogniser_in_one_command(shared, tmp_path, monkeypatch):
    """SFace's real weights. LFW's photos stand in for FairFace's, under made-up labels."""
    photos = [min(folder.iterdir()) for folder in sorted((shared / "lfw/photos").iterdir())[:330]]
    rows = [
        (photo.read_bytes(), AGES[3 + n % 5], GENDERS[n % 2], RACES[n // 2 % 2])
        for n, photo in enumerate(photos[:270])
    ]
    (portraits := tmp_path / "portraits").mkdir()
    for photo in photos[270:]:
        (portraits / photo.name).write_bytes(photo.read_bytes())
    last = "1.25/train-00001-of-00002-b.parquet"
    files = {"1.25/train-00000-of-00002-a.parquet": parquet(rows[:160]), last: b"broken"}
    model = sface_model(CACHE / "sface")
    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    refusal = cli("verify", photos[0], photos[0], "--pack", model)
    refusal.refused('pip install ".[train]"', "2 GB", "on this machine")
    advised = shlex.split(refusal.err.split("`")[3])[1:]
    with serving(hub(files)) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        words = sys.executable, "-c", FEW_PEOPLE + WITHOUT_TORCH, *advised, "--photos", portraits
        assert "run this again to resume" in process(*words).err
        files[last] = parquet(rows[160:])
        ran = process(*words)
    assert ran.code == 0, ran.err
    assert len(list((tmp_path / "home").rglob("report.html"))) == 1
    for privacy in PRIVACIES:
        assert len(Protector(pack=model, privacy=privacy).modules.profiles) == 7
    card = next((tmp_path / "home").rglob("transport.md")).read_text(encoding="utf-8")
    assert "Kärkkäinen" in card and "portraits, model-labelled" in card and "spoilt" in card
    assert str(tmp_path) not in card
    assert cli("verify", photos[0], photos[0], "--pack", model).code == 0
    assert cli("verify", photos[0], photos[1], "--pack", model).code == 1

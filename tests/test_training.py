import hashlib
import io
import json
import sys

import numpy as np
import pytest
from PIL import Image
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

from aspecd_fr import Gallery, InputError, Protector
from aspecd_fr.faces.engine import load_engine
from aspecd_fr.methods.transport import Transport
from aspecd_fr.numeric.people import guess_people
from aspecd_fr.training import fairface


def test_repeated_people_are_found():
    raw = strangers(200)
    people = guess_people(np.r_[raw, again(raw[:50]), again(raw[:50], seed=2)])
    assert len(set(people)) == 200 and (people[200:] == np.tile(people[:50], 2)).all()


def test_any_attribute_of_any_recogniser(tmp_path):
    raw, labels = labelled_set(tmp_path, "fit", 1000, 0)
    words = (
        "train",
        raw,
        "--labels",
        labels,
        "--suppress",
        "Glasses,gender",
        "--privacy",
        "standard",
    )
    cli(*words, "--out", tmp_path / "m").refused("96 values", "--recogniser")
    for out in ("m", "same"):
        assert cli(*words, "--recogniser", "toy", "--out", tmp_path / out).code == 0
    files = [(tmp_path / out / "transport.safetensors").read_bytes() for out in ("m", "same")]
    assert files[0] == files[1]
    assert (
        "aspecd-fr train fit.npy --labels fit.csv" in (tmp_path / "m" / "transport.md").read_text()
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
    assert cli(*words, "--recogniser", "toy", "--out", tmp_path / "m", "--seed", 1).code == 0
    assert [path.read_bytes() for path in (tmp_path / "m" / "replaced").iterdir()] == files[:1]


def test_training_refuses_what_it_cannot_use(tmp_path, people, pack):
    raw, labels = labelled_set(tmp_path, "few", 20, 0)
    words = "train", raw, "--labels", labels, "--recogniser", "toy", "--out", tmp_path / "m"
    cli(*words).refused("there are 20, and 1,000 are needed")
    cli(*words, "--suppress", "beard").refused("lacks the column 'beard'")
    cli(*words[:-2]).refused("must know ethnicity and gender", "--out")
    for source in ([raw], ["--photos", people], ["--photos", people, "--dataset", "fairface"]):
        cli("train", *source, "--out", tmp_path / "m").refused("not adapted", "aspecd-fr enroll")
    other = "--pack", other_recogniser(pack, tmp_path / "pack"), "--out", tmp_path / "m"
    cli("train", "--photos", people, *other).refused("at most 12, and 10,000 are needed")
    assert not (tmp_path / "m").exists()


def test_a_new_attribute_joins_the_usual_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path))
    shipped, glasses = Protector(), np.arange(2600) % 2
    raw = strangers(2600) + 0.2 * strangers(1, seed=8) * (2 * glasses[:, None] - 1)

    def train(people):
        np.save(tmp_path / "raw.npy", raw[:people])
        labels = write_csv(tmp_path / "l.csv", ["person", "glasses"], enumerate(glasses[:people]))
        return cli("train", tmp_path / "raw.npy", "--labels", labels, "--suppress", "glasses")

    def readable(rows):
        scores = rows[1600:] @ (rows[600:1600].T @ (2 * glasses[600:1600] - 1))
        return np.mean((scores > np.median(scores)) == glasses[1600:])

    train(200).refused("there are 200, and 4")
    assert train(600).code == 0
    assert np.allclose(Protector()(raw[:9]), shipped(raw[:9]), atol=1e-5)
    hiding = Protector("ethnicity,gender,glasses")
    assert readable(np.asarray(shipped(raw))) > 0.9 and readable(np.asarray(hiding(raw))) < 0.7
    with Gallery(tmp_path / "g", privacy="strong") as gallery:
        gallery.enroll_templates(map(str, range(150)), raw[:150], hiding.suppress)
        bare = np.array(gallery.export("7")["template"])
    strong = Protector(hiding.suppress, privacy="strong")
    assert np.allclose(strong(bare), bare, atol=1e-3)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    raw, labels = labelled_set(tmp_path, "fit", 60, 0)
    for package in ("torch", "sklearn"):
        monkeypatch.setitem(sys.modules, package, None)
    cli("train", raw, "--labels", labels, "--recogniser", "toy").refused('pip install ".[train]"')
    cli("audit", raw, "--out", tmp_path).refused('pip install ".[audit]"')


AGES = ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"]
RACES = [
    "East Asian",
    "Indian",
    "Black",
    "White",
    "Middle Eastern",
    "Latino_Hispanic",
    "Southeast Asian",
]


def parquet(rows):
    """As the data set's card describes it: an image, and class numbers."""
    import pyarrow
    import pyarrow.parquet

    classes = {"age": AGES, "gender": ["Male", "Female"], "race": RACES}
    features = {name: {"names": own, "_type": "ClassLabel"} for name, own in classes.items()}
    table = pyarrow.Table.from_pylist(
        [
            {"image": {"bytes": photo.read_bytes(), "path": None}, "service_test": True}
            | {
                name: own.index(text)
                for (name, own), text in zip(classes.items(), texts, strict=True)
            }
            for photo, *texts in rows
        ],
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


def test_both_layouts_of_fairface(tmp_path, people, monkeypatch):
    rows = [
        (people / f"p{n}" / "a.jpg", AGES[age], ("Male", "Female")[n % 2], RACES[n])
        for n, age in enumerate((1, 2, 3, 5, 8, 6))
    ]
    for name in ("original", "hub/0.25"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "hub/0.25/train-00000-of-00001.parquet").write_bytes(parquet(rows))
    mangled = [
        (photo, {"3-9": "03-Sep", "10-19": "Oct-19"}.get(age, age), *rest)
        for photo, age, *rest in rows
    ]
    labels = tmp_path / "original/fairface_label_train.csv"
    write_csv(labels, ["file", "age", "gender", "race"], mangled)
    for name in ("original", "hub"):
        faces = fairface.load_fairface(str(tmp_path / name), load_engine())
        assert faces.labels["age"].tolist() == ["under 30"] * 3 + ["30-49", "50+", "50+"]
        assert faces.sources.tolist() == ["fairface children"] * 2 + ["fairface"] * 4
        assert faces.labels["ethnicity"].tolist()[2:] == [
            "black",
            "white",
            "middle eastern",
            "latino",
        ]
        assert faces.labels["gender"].tolist() == ["male", "female"] * 3
        monkeypatch.setattr(load_engine(), "analyse", None)  # from here on, only checkpoints serve
    write_csv(labels, ["file", "age", "gender", "race"], [("a.jpg", "43739", "Male", "White")])
    with pytest.raises(InputError, match="line 2: '43739'"):
        fairface.load_fairface(str(tmp_path / "original"), load_engine())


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


FEW_PEOPLE = """
import aspecd_fr.methods.transport as method, aspecd_fr.cli.main as main, sys
method.Transport.people_needed = lambda *_: 100
sys.exit(main.main())
"""


def test_another_recogniser_in_one_command(shared, pack, tmp_path, monkeypatch):
    """LFW's photos stand in for FairFace's, under made-up labels."""
    photos = [min(folder.iterdir()) for folder in sorted((shared / "lfw/photos").iterdir())[:320]]
    rows = [
        (p, AGES[3 + n % 5], ("Male", "Female")[n % 2], RACES[n // 2 % 2])
        for n, p in enumerate(photos)
    ]
    last = "1.25/train-00001-of-00002-b.parquet"
    files = {"1.25/train-00000-of-00002-a.parquet": parquet(rows[:160]), last: b"broken"}
    other = other_recogniser(pack, tmp_path / "pack")
    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    cli("verify", photos[0], photos[0], "--pack", other).refused(
        f"train --pack {other} --dataset fairface"
    )
    with serving(hub(files)) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        # So few people would be refused, and a real set's thousands would take too long.
        words = sys.executable, "-c", FEW_PEOPLE, "train", "--pack", other, "--dataset", "fairface"
        assert "run this again to resume" in process(*words).err
        files[last] = parquet(rows[160:])
        ran = process(*words)
    assert ran.code == 0 and "Too few people for a sound figure" in ran.out, ran.err
    assert len(list((tmp_path / "home").rglob("report.html"))) == 1
    assert len(Protector(pack=other, privacy="strong").modules.profiles) == 7
    assert "of spoilt photos" in next((tmp_path / "home").rglob("transport.md")).read_text()
    assert Protector(pack=other).modules.module(("gender",)).core.damage
    assert cli("verify", photos[0], photos[0], "--pack", other).code == 0


def test_another_recogniser_from_unlabelled_photos(shared, pack, tmp_path, monkeypatch):
    monkeypatch.setattr(Transport, "people_needed", lambda *_: 100)
    (tmp_path / "photos").mkdir()
    for number, folder in enumerate(sorted((shared / "lfw/photos").iterdir())[:150]):
        Image.open(min(folder.iterdir())).save(tmp_path / "photos" / f"{number}.png")
    other = other_recogniser(pack, tmp_path / "pack")
    assert (
        cli("train", "--pack", other, "--photos", tmp_path / "photos", "--out", tmp_path / "m").code
        == 0
    )
    assert sorted(path.name for path in (tmp_path / "m").iterdir()) == [
        "transport.md",
        "transport.safetensors",
        "transport.strong.md",
        "transport.strong.safetensors",
    ]
    assert Protector(modules=tmp_path / "m", pack=other).modules.recogniser.name == "other"

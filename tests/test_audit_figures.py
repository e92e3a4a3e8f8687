"""benchmarks/figures reads the public data sets in the layouts that their authors distribute."""

import csv
import importlib
import zipfile

import numpy as np
import pytest
from PIL import Image
from support import ROOT, write_csv


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks/figures")
        yield importlib.import_module


def lay_out(folder, people, paths):
    """Each path gets a photo of the person with that number."""
    for path, person in paths.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.open(people / f"p{person}/a.jpg").save(folder / path)
    return folder


def test_each_data_set_is_read_as_it_comes(script, people, tmp_path):
    paths = {
        "bfw/cropped/asian_females/n000009/0010_01.jpg": 0,
        "bfw/uncropped/asian_females/n000009/0010_01.jpg": 0,
        "bfw/cropped/asian_females/n000010/0001_01.jpg": 1,
        "fairface/train/1.jpg": 0,
        "fairface/train/2.jpg": 1,
        "fairface/val/1.jpg": 2,
        "utkface/UTKFace/54_1_3_20170117130135000.jpg.chip.jpg": 3,
        "afad/AFAD-Full/31/112/638660-0.jpg": 4,
        "afad/AFAD-Full/15/111/638661-0.jpg": 5,
        "scut/Images/CM12.jpg": 5,
        "celeba/Img/img_align_celeba/000001.jpg": 0,
        "fiw/FIDs/F0001/MID2/P00001_face2.jpg": 1,
        "lfw/lfw/Ann_Lee/Ann_Lee_0001.jpg": 2,
        "lfw/lfw/Bob_Ray/Bob_Ray_0001.jpg": 3,
    }
    root, datasets = lay_out(tmp_path, people, paths), script("datasets")
    header = ["file", "age", "gender", "race", "service_test"]
    rows = [
        ("train/1.jpg", "50-59", "Male", "East Asian", ""),
        ("train/2.jpg", "3-9", "Male", "Black", ""),
    ]
    write_csv(root / "fairface/fairface_label_train.csv", header, rows)
    rows = [("val/1.jpg", "20-29", "Female", "Latino_Hispanic", "")]
    write_csv(root / "fairface/fairface_label_val.csv", header, rows)
    (root / "celeba/identity_CelebA.txt").write_text("000001.jpg 2880\n")
    (root / "lfw/pairs.txt").write_text("10\t300\nAnn_Lee\t1\t2\n")
    datasets.write(tmp_path / "data", {name: root / name for name in datasets.READERS})

    found = {}
    for part in ("train", "dev", "more", "lfw"):
        stem = tmp_path / "data/templates/w600k_mbf" / part
        rows = list(csv.reader(stem.with_suffix(".csv").read_text().splitlines()))[1:]
        assert np.load(f"{stem}.npy").shape == (len(rows), 512)
        found |= {row[0]: (part, *row[1:4]) for row in rows}
    guessed = [found.pop(name) for name in ("celeba 2880", "fiw F0001/MID2")]
    assert all(own[0] == "more" and own[1] in ("female", "male") and own[2] for own in guessed)
    assert found.pop("utkface 0")[1:] == ("female", "indian", "50+")
    assert found == {
        "bfw n000009": ("dev", "female", "asian", ""),
        "bfw n000010": ("train", "female", "asian", ""),
        "fairface 0": ("train", "male", "asian", "50+"),
        "fairface 1": ("dev", "female", "latino", "under 30"),
        "afad 0": ("more", "female", "asian", "30-49"),
        "scut 0": ("more", "male", "white", ""),
        "Ann_Lee": ("lfw", "", "", ""),
    }
    assert ",fiw,F0001\n" in (tmp_path / "data/templates/w600k_mbf/more.csv").read_text()
    assert (tmp_path / "data/crops/train.csv").read_text().endswith(",male,black,children\n")
    with zipfile.ZipFile(tmp_path / "data/crops/train.zip") as crops:
        assert [Image.open(crops.open(name)).size for name in crops.namelist()] == [(112, 112)] * 2
    fitting, measured = script("paper").read_bfw(root / "bfw")
    assert (fitting.people.tolist(), measured.people.tolist()) == (["bfw n000010"], ["bfw n000009"])
    with pytest.raises(SystemExit, match="holds no photo of bfw, which has ETHNICITY_GENDERs/"):
        datasets.embed("bfw", root / "scut")


def test_matched_points_are_interpolated(script):
    points = [
        {"eer": np.array([eer]), "sr": np.array([sr])}
        for eer, sr in ((0, 0), (0.1, 0.2), (0.3, 0.8))
    ]
    assert script("paper").at(points, "eer", 0.2)["sr"] == pytest.approx([0.5])
    assert script("paper").at(points, "eer", 0.4) is None

import json
import os
import sys

import cv2
from support import COMMAND, ROOT, cli, labelled_set, process, write_csv


def example(name, *words):
    ran = process(sys.executable, ROOT / "examples" / name, *words)
    assert ran.code == 0, ran.err
    return ran.out


def test_existing_app(group_photo, pack):
    assert example("existing_app.py", group_photo, pack).count("suppressed: ethnicity gender") == 6


def test_attendance(tmp_path, people, group_photo):
    rows = [("p0", people / "p0/b.jpg", "gender"), ("p4", people / "p4/b.jpg", "age,ethnicity")]
    manifest = write_csv(tmp_path / "staff.csv", ["person", "photo", "suppress"], rows)
    cli("enroll", tmp_path / "g", "--manifest", manifest)
    frame = cv2.imread(str(group_photo))
    video = cv2.VideoWriter(
        str(tmp_path / "door.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, frame.shape[1::-1]
    )
    for number in range(10):
        video.write(frame if number >= 4 else 0 * frame)
    video.release()
    assert example("attendance.py", tmp_path / "g", tmp_path / "door.avi").split()[2::3] == [
        "p0",
        "p4",
    ]


def test_new_attribute(tmp_path):
    files = *labelled_set(tmp_path, "fit", 1000, 0), *labelled_set(tmp_path, "test", 220, 1)
    out = example(
        "new_attribute.py", *files, tmp_path / "out", "--recogniser", "toy", "--privacy", "standard"
    )
    assert (
        "glasses"
        in json.loads((tmp_path / "out" / "results.json").read_text())["methods"][0]["headline"][
            "attributes"
        ]
    )
    assert "glasses" in out


def test_plugin(tmp_path):
    install = (
        "-m",
        "pip",
        "install",
        "-q",
        "--target",
        tmp_path / "site",
        ROOT / "examples" / "plugin",
    )
    assert process(sys.executable, *install).code == 0
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    check = "import aspecd_fr; aspecd_fr.check_method('centring')"
    assert process(sys.executable, "-c", check, **options).code == 0
    raw, labels = labelled_set(tmp_path, "fit", 300, 0)
    train = "train", raw, "--labels", labels, "--recogniser", "toy", "--method", "centring"
    assert process(*COMMAND, *train, "--out", tmp_path / "m", **options).code == 0
    protect = "protect", raw, tmp_path / "out.npy", "--modules", tmp_path / "m"
    assert process(*COMMAND, *protect, **options).code == 0
    cli(*protect).refused("no method 'centring'")

"""Three plain InsightFace apps, moved over as the manual says, and compared before and after."""

import os
import re
import sys
from pathlib import Path

import cv2
import insightface.app
import pytest
from sklearn.metrics import adjusted_rand_score
from support import SHARED, cli

from aspecd_fr import InputError

PEOPLE = int(os.environ.get("ASPECD_FR_TEST_APP_PEOPLE", 10))


@pytest.fixture(scope="module")
def photos(request):
    """Of each person: LFW's where it is at hand, and otherwise the two of the group photo."""
    lfw = SHARED / "data/lfw/photos"
    root = lfw if lfw.is_dir() else request.getfixturevalue("people")
    found = [sorted(folder.iterdir())[:3] for folder in sorted(root.iterdir())]
    return [own for own in found if len(own) == max(map(len, found))][:PEOPLE]


class App:
    def __init__(self, name, monkeypatch, capsys):
        self.source = (Path(__file__).with_name("migration_apps") / f"{name}.py").read_text()
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def run(self, *words):
        self._monkeypatch.setattr(sys, "argv", ["app", *map(str, words)])
        exec(self.source, {})
        lines = self._capsys.readouterr().out.splitlines()
        return dict(line.split(" -> ") for line in lines if " -> " in line)

    def migrate(self, old, new, options):
        """Run the command, and paste what it prints in place of the old threshold."""
        ran = cli("protect", old, new, *options.split())
        assert ran.code == 0, ran.err
        pasted = re.search(r"^    import aspecd_fr\n(    .*\n)+", ran.out, re.M)[0]
        self.source = re.sub(
            r"^THRESHOLD = .*\n", re.sub("(?m)^    ", "", pasted), self.source, flags=re.M
        )
        self.source = self.source.replace(f'STORE = "{old}"', f'STORE = "{new}"')
        Path(old).rename("backup")


@pytest.fixture
def app(tmp_path, monkeypatch, capsys, pack):
    real = insightface.app.FaceAnalysis
    options = {"providers": ["CPUExecutionProvider"]}
    monkeypatch.setattr(insightface.app, "FaceAnalysis", lambda _: real(str(pack), **options))
    monkeypatch.chdir(tmp_path)
    return lambda name: App(name, monkeypatch, capsys)


def assert_as_good(before, after, truth):
    """As many are named, give or take a photo near the threshold, and nobody more is mistaken."""
    counts = [
        (
            sum(name == truth[key] != "unknown" for key, name in found.items()),
            sum(name not in (truth[key], "unknown") for key, name in found.items()),
        )
        for found in (before, after)
    ]
    print("named and mistaken, before and after:", counts, "of", len(truth), "probes")
    (named, mistaken), (still_named, now_mistaken) = counts
    assert named > len(truth) / 3 and still_named >= 0.98 * named - 1 and now_mistaken <= mistaken


def visitors(photos):
    """The photos that are not enrolled, and whom each should name. A fifth are strangers."""
    return {
        photo: "unknown" if number % 5 == 0 else photo.parent.name
        for number, own in enumerate(photos)
        for photo in own[1:]
    }


def staff(photos):
    return [own[0] for number, own in enumerate(photos) if number % 5]


def test_attendance_with_a_pickle(app, photos):
    attendance, truth = app("attendance"), visitors(photos)
    attendance.run("enrol", *staff(photos))
    before = attendance.run("mark", *truth)
    attendance.migrate("faces.pkl", "protected.pkl", "--old-threshold 0.5")
    after = attendance.run("mark", *truth)

    latecomer = photos[0][0]
    attendance.run("enrol", latecomer)
    assert attendance.run("mark", latecomer) == {str(latecomer): latecomer.parent.name}
    assert b"aspecd_fr" not in Path("protected.pkl").read_bytes()
    Path("backup").replace("protected.pkl")
    with pytest.raises(InputError, match="raw templates"):
        attendance.run("mark", latecomer)
    assert_as_good(before, after, {str(photo): name for photo, name in truth.items()})


def test_a_photo_clusterer(app, photos):
    clusterer, later = app("clusterer"), [own[-1] for own in photos]
    clusterer.run(*(photo for own in photos for photo in own[:-1]))
    cache = Path("album.jsonl").read_bytes()
    before = clusterer.run(*later)
    Path("album.jsonl").write_bytes(cache)
    options = "--old-distance 1.05 --metric l2 --normalised"
    clusterer.migrate("album.jsonl", "protected.jsonl", options)
    after = clusterer.run(*later)
    assert clusterer.run() == after  # what it has added since passes the check too

    truth = [Path(photo).parent.name for photo in before]
    scores = [adjusted_rand_score(truth, list(found.values())) for found in (before, after)]
    print("adjusted Rand index, before and after:", scores)
    assert scores[0] > 0.6 and scores[1] > scores[0] - 0.08


def test_a_camera_loop_with_faiss(app, photos):
    camera, truth = app("camera"), visitors(photos)
    video = cv2.VideoWriter("door.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (250, 250))
    for photo in truth:
        video.write(cv2.resize(cv2.imread(str(photo)), (250, 250)))
    video.release()
    camera.run("enrol", *staff(photos))
    before = camera.run("watch", "door.avi")
    camera.migrate("faces.index", "protected.index", "--old-distance 620")
    after = camera.run("watch", "door.avi")
    assert_as_good(before, after, {str(n): name for n, name in enumerate(truth.values())})

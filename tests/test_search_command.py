import shutil

import numpy as np
import pytest
from PIL import Image
from support import cli, names, strangers

from aspecd_fr import Gallery, Match
from aspecd_fr.faces.drawing import draw

GREEN, ORANGE, RED = (80, 220, 80), (255, 165, 0), (255, 90, 90)


@pytest.fixture(scope="module")
def gallery(people, tmp_path_factory):
    """Ada and Eve are look-alikes."""
    path = tmp_path_factory.mktemp("search") / "g"
    with Gallery(path) as own:
        for name, photo in {"Ada": "p0/a.jpg", "Eve": "p0/b.jpg", "Zoë": "p1/a.jpg"}.items():
            own.enroll(name, people / photo)
    return path


def test_rows_keep_their_numbers_past_the_first_slice(tmp_path):
    rows = strangers(300)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(3), rows[[0, 256, 299]])
    np.save(tmp_path / "rows.npy", rows)
    lines = cli("search", tmp_path / "g", "--templates", tmp_path / "rows.npy", "--json").lines
    assert [line["row"] for line in lines] == list(range(300))
    assert [lines[row]["person"] for row in (0, 256, 299)] == names(3)
    rows[280] = np.nan
    np.save(tmp_path / "rows.npy", rows)
    cli("search", tmp_path / "g", "--templates", tmp_path / "rows.npy").refused("row 280")


def test_the_text_names_rivals(gallery, group_photo):
    lines = cli("search", gallery, group_photo).out.splitlines()
    assert "Ada" in lines[0] and "Eve" in lines[0] and "; also matches" in lines[0]
    assert lines[0].split("(then: ")[1].startswith("Zoë")
    assert "]: Zoë 0." in lines[1] and "also" not in lines[1] and "nobody enrolled" in lines[2]
    assert "; also matches" in cli("search", gallery, group_photo, "--top", 1).out


@pytest.mark.parametrize("degrees", [0, 90])
def test_drawings_have_a_coloured_box_on_each_face(gallery, group_photo, tmp_path, degrees):
    Image.open(group_photo).rotate(degrees, expand=True).save(tmp_path / "group.png")
    ran = cli("search", gallery, tmp_path / "group.png", "--draw", tmp_path / "out", "--json")
    drawn = np.asarray(Image.open(tmp_path / "out/group.png.jpg"), int)
    clean = np.asarray(Image.open(group_photo))
    assert drawn.shape == clean.shape and np.median(np.abs(drawn - clean)) < 3
    for line, colour in zip(ran.lines, (ORANGE, GREEN, RED), strict=False):
        x1, _, _, y2 = line["box"]
        caption = drawn[y2 + 2 : y2 + 20, x1 : x1 + 30].reshape(-1, 3)
        assert np.abs(np.median(caption, axis=0) - colour).max() < 25


def test_drawings_keep_subfolders_and_never_replace_a_photo(gallery, people, tmp_path):
    photos, out = shutil.copytree(people, tmp_path / "photos"), tmp_path / "out"
    given = photos / "p0/a.jpg", photos / "p1/a.jpg", photos / "p1/missing.jpg"
    for _ in range(2):
        assert cli("search", gallery, *given, "--draw", out).code == 3
        assert sorted(out.rglob("*.jpg")) == [out / "p0/a.jpg", out / "p1/a.jpg"]
    cli("search", gallery, *given, "--draw", photos).refused("write over", "a.jpg")
    assert given[0].read_bytes() == (people / "p0/a.jpg").read_bytes()
    cli("search", gallery, *given, "--draw", given[0]).refused("takes a folder")
    cli("search", gallery, "--templates", "x.npy", "--draw", out).refused("needs photos")


def test_draw_writes_each_name_and_leaves_the_frame_alone():
    frame = np.zeros((200, 200, 3), np.uint8)
    captions = [("Ada", ()), ("Bob", ()), ("Ada", ("Eve",)), ("Ada", ("Bob",))]
    drawings = {
        draw(frame, [Match(box=(150, 150, 200, 200), person=person, rivals=rivals)]).tobytes()
        for person, rivals in captions
    }
    assert len(drawings) == len(captions) and not frame.any()

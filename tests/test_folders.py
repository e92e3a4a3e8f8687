import shutil

import pytest
from support import cli, names

from aspecd_fr import InputError
from aspecd_fr.faces.folders import filed_photos


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def people_in(root, *patterns):
    """As a shell would expand the patterns."""
    paths = [path for pattern in patterns for path in sorted(root.glob(pattern))]
    return [person for person, _ in filed_photos(paths)]


def test_subfolders_are_people_and_links_make_no_loop(tmp_path):
    for name in (
        "a/1.jpg",
        "a/deep/er/2",
        "a/Thumbs.db",
        "b/.DS_Store",
        "b/3.PNG",
        "c.jpg",
        "notes.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "deep" / "up").symlink_to(tmp_path)
    (tmp_path / "b" / "again").symlink_to(tmp_path / "b")
    (tmp_path / "b" / "self").symlink_to(tmp_path / "b" / "self")
    filed = [
        (person, path.relative_to(tmp_path).as_posix()) for person, path in filed_photos([tmp_path])
    ]
    assert filed == [("a", "a/1.jpg"), ("a", "a/deep/er/2"), ("b", "b/3.PNG"), ("c", "c.jpg")]


def test_a_shells_star_gives_the_same_people_as_the_folder(tmp_path, monkeypatch):
    root = tmp_path / "photos"
    touch(root, "a/front.jpg", "a/old/1.jpg", "J. Li/badge.jpg", "c/2020/1.jpg", "d.jpg")
    touch(root, "empty/notes.txt", "staff.csv", "Thumbs.db", "#recycle/e/1.jpg")
    assert people_in(tmp_path, "photos") == ["J. Li", "a", "a", "c", "d"]
    assert filed_photos(sorted(root.iterdir())) == filed_photos([root])
    assert people_in(root, "a", "J*") == ["a", "a", "J. Li"]
    monkeypatch.chdir(root)
    assert [person for person, _ in filed_photos(["J. Li/", "./c"])] == ["J. Li", "c"]
    assert {person for person, _ in filed_photos(["a", "J. Li"], "Ada")} == {"Ada"}


def test_folders_of_people_and_loose_photos_keep_their_names(tmp_path):
    touch(tmp_path, "north/a/1.jpg", "north/b.jpg", "south/c/1.jpg", "new/flat/d.jpg")
    assert people_in(tmp_path, "north", "south") == ["a", "b", "c"]
    assert people_in(tmp_path, "north", "new/flat") == ["a", "b", "d"]
    assert people_in(tmp_path, "new/flat/*", "north/*.jpg") == ["d", "b"]


@pytest.mark.parametrize(
    "folder",
    [
        "#recycle",
        "#snapshot",
        "@Recycle",
        "@Recently-Snapshot",
        "$RECYCLE.BIN",
        "RECYCLER",
        "~snapshot",
        "@GMT-2031.01.02-03.04.05",
        "System Volume Information",
        "lost+found",
    ],
)
def test_a_shares_own_folders_are_not_people(tmp_path, folder):
    touch(tmp_path, "s/#17/1.jpg", "s/@ada/1.jpg", f"s/{folder}/c/1.jpg", f"s/#17/{folder}/2.jpg")
    assert people_in(tmp_path, "s") == people_in(tmp_path, "s/*") == ["#17", "@ada"]
    assert people_in(tmp_path, "s/*/*") == ["1", "1"]
    assert people_in(tmp_path, f"s/{folder}") == ["c"]  # named on purpose


def test_folders_without_photos_are_refused(tmp_path):
    touch(tmp_path, "a/notes.txt", "b/Thumbs.db", "b/desktop.ini")
    for patterns in (["a"], ["a", "b"], ["b/*"]):
        with pytest.raises(InputError, match="no photos"):
            people_in(tmp_path, *patterns)


def test_enrolling_peoples_folders_side_by_side(tmp_path, people):
    touch(tmp_path, "#recycle/1.jpg")
    ran = cli("enroll", tmp_path / "g", people / "p0", people / "p1", tmp_path / "#recycle")
    assert ran.code == 0 and "Ignoring" in ran.err and "#recycle" in ran.err
    lines = cli("list", tmp_path / "g", "--json").lines
    assert [(line["person"], line["photos"]) for line in lines] == [("p0", 2), ("p1", 2)]
    alone = cli("enroll", tmp_path / "g2", people / "p0")
    assert "named after its file" in alone.err and "--person NAME" in alone.err


def test_folders_of_loose_photos_side_by_side_are_told_by_their_faces(tmp_path, people):
    def listed(*folders):
        out = tmp_path / f"{len(folders)}.npy"
        return [line["person"] for line in cli("embed", *folders, "--out", out, "--json").lines]

    for folder, numbers in {"staff": (0, 1, 2), "visitors": (3, 4)}.items():
        (tmp_path / folder).mkdir()
        for number in numbers:
            shutil.copy(people / f"p{number}/a.jpg", tmp_path / folder / f"e{number}.jpg")
    assert listed(tmp_path / "staff", tmp_path / "visitors") == names(5, "e")
    folders = sorted(shutil.copytree(people, tmp_path / "photos").iterdir())[:3]
    shutil.copy(people / "p5/a.jpg", folders[0] / "b.jpg")  # one misfiled photo changes nothing
    assert listed(*folders) == sorted(names(3) * 2)

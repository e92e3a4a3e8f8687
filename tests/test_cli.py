import sys

import numpy as np
import pytest
from support import COMMAND, cli, names, process, skimage_photo, strangers, write_csv

import aspecd_fr


@pytest.fixture
def gallery(tmp_path, people):
    ran = cli("enroll", tmp_path / "g", people, "--json")
    assert ran.code == 0
    first = {
        "photo": str(people / "p0" / "a.jpg"),
        "person": "p0",
        "status": "enrolled",
        "reason": None,
        "code": None,
        "resembles": None,
    }
    assert ran.lines[0] == first and len(ran.lines) == 12
    return tmp_path / "g"


@pytest.fixture
def no_face(tmp_path):
    skimage_photo("coffee.png").save(tmp_path / "cup.png")
    return tmp_path / "cup.png"


def test_search(gallery, group_photo, portrait, no_face):
    ran = cli("search", gallery, "--top", 2, group_photo, portrait, no_face, "--json")
    assert ran.code == 3
    assert [line["person"] for line in ran.lines] == [*names(6), None, None]
    assert set(ran.lines[0]) == {
        "photo",
        "box",
        "person",
        "candidates",
        "reason",
        "code",
        "threshold",
        "rivals",
        "rotation",
    }
    assert [set(candidate) for candidate in ran.lines[6]["candidates"]] == [{"person", "score"}] * 2
    assert ran.lines[7]["reason"] == "no face found" and ran.lines[7]["code"] == "no_face"
    assert ran.lines[6]["candidates"][0]["score"] < ran.lines[6]["threshold"]
    assert "nobody enrolled" in cli("search", gallery, portrait).out


def test_records(gallery):
    assert cli("tighten", gallery, "p1", "--suppress", "Age").out == "p1: age,ethnicity,gender\n"
    assert cli("forget", gallery, "p0").code == 0
    assert cli("forget", gallery, "p0", "p5").code == 3
    lines = cli("list", gallery, "--json").lines
    assert [(line["person"], len(line["suppress"]), line["photos"]) for line in lines] == [
        ("p1", 3, 2),
        *((name, 2, 2) for name in ("p2", "p3", "p4")),
    ]
    assert cli("list", gallery).out.splitlines()[1].split() == ["p1", "age,ethnicity,gender", "2"]
    (info,) = cli("info", gallery, "--json").lines
    assert info["people"] == 4 and 0 < info["profiles"][0]["expected_miss_rate"] < 1
    assert len(cli("export", gallery, "p2").lines[0]["template"]) == 512


def test_a_manifest_gives_each_persons_consent(tmp_path, people, group_photo, no_face):
    rows = [
        ("007", people / "p0/a.jpg", "Gender; age", ""),
        ("b", group_photo, "", 2),
        ("c", no_face, "", ""),
    ]
    manifest = write_csv(tmp_path / "m.csv", ["Person", "Photo", "Suppress", "Face"], rows)
    assert (
        cli("enroll", tmp_path / "g", "--manifest", manifest, "--suppress", "ethnicity").code == 3
    )
    listed = {
        line["person"]: line["suppress"] for line in cli("list", tmp_path / "g", "--json").lines
    }
    assert listed == {"007": ["age", "gender"], "b": ["ethnicity"]}
    assert cli("search", tmp_path / "g", people / "p1/b.jpg", "--json").lines[0]["person"] == "b"


def test_embed_enrol_and_search_templates(tmp_path, people):
    raw, labels = tmp_path / "raw.npy", tmp_path / "raw.csv"
    assert cli("embed", people, "--out", raw).code == 0
    assert np.linalg.norm(np.load(raw), axis=1).min() > 5
    cli("embed", people, "--out", raw).refused("already exists")
    assert cli("enroll", tmp_path / "g", "--templates", raw, "--labels", labels).code == 0
    lines = cli("search", tmp_path / "g", "--templates", raw, "--json").lines
    assert [(line["row"], line["person"]) for line in lines] == [
        (n, f"p{n // 2}") for n in range(12)
    ]


def test_verify(people, group_photo, no_face, tmp_path):
    a, b, other = people / "p0/a.jpg", people / "p0/b.jpg", people / "p1/a.jpg"
    assert [cli("verify", a, second).code for second in (b, other)] == [0, 1]
    cli("verify", a, no_face).refused("cup.png", "no face")
    cli("verify", a, group_photo).refused("ambiguous", "--face")
    assert cli("verify", a, group_photo, "--face", ",1").code == 0
    assert aspecd_fr.verify(a, b.read_bytes()).match and not aspecd_fr.verify(a, other)
    with pytest.raises(aspecd_fr.PhotoError):
        aspecd_fr.verify(a, no_face)
    rows = [(a, b, "TRUE"), (a, other, "0"), (a, "cup.png", "yes"), (b, other, "1")]
    ran = cli(
        "verify",
        "--pairs",
        write_csv(tmp_path / "p.csv", ["first", "second", "same"], rows),
        "--json",
    )
    assert ran.code == 3 and "Right: 50.00%" in ran.err
    assert [line["match"] for line in ran.lines] == [True, False, None, False]
    assert set(ran.lines[2]) >= {"first", "second", "score", "threshold", "match", "reason"}


def test_refusals_leave_no_gallery(tmp_path, portrait):
    new, raw = tmp_path / "new.gallery", tmp_path / "raw.npy"
    np.save(raw, strangers(3))
    labels = write_csv(tmp_path / "l.csv", ["person"], [["a"], ["b"]])
    manifest = write_csv(
        tmp_path / "m.csv", ["person", "photo", "suppress"], [["a", portrait, "gendre"]]
    )
    for words in (["list"], ["info"], ["search", portrait], ["forget", "a"]):
        cli(words[0], new, *words[1:]).refused("there is no gallery", "new.gallery")
    cli("enroll", new).refused("give photos")
    cli("enroll", new, portrait, "--suppress", "none").refused("protected templates only")
    cli("enroll", new, "--manifest", manifest).refused("line 2", "gendre")
    cli("enroll", new, "--templates", raw, "--labels", labels).refused("2 rows", "3 templates")
    cli("enroll", new, "--templates", labels, "--labels", labels).refused("l.csv is not a pickle")
    cli("enroll", new, portrait, "--person", "x" * 300).refused("256 characters")
    cli("verify", portrait, portrait, "--fmr", 2).refused("false match rate")
    cli("enrol", new).refused("invalid choice")
    assert not new.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs control characters in file names")
def test_a_hostile_file_name_ends_no_batch_and_steers_no_terminal(tmp_path, portrait):
    (tmp_path / "in").mkdir()
    for name in ("\x1b[2Jx.jpg", "good.jpg"):
        (tmp_path / "in" / name).write_bytes(portrait.read_bytes())
    ran = cli("enroll", tmp_path / "g", tmp_path / "in")
    assert ran.code == 3 and "\x1b" not in ran.out and "Enrolled 1 photo " in ran.out


WATCH = """
import runpy, sys
seen = []
def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "os.fork"):
        print("NETWORK", event, file=sys.stderr)
        raise OSError("watched")
sys.addaudithook(watch)
from aspecd_fr.cli.main import main
for words in sys.argv[1:]:
    try:
        print("CODE", main(words.split("|")))
    except SystemExit:
        pass
print("LOADED", *sorted({name.split(".")[0] for name, module in sys.modules.items() if module}))
"""


def watched(*commands, **options):
    ran = process(
        COMMAND[0], "-c", WATCH, *("|".join(map(str, words)) for words in commands), **options
    )
    return ran, set(ran.out.split("LOADED")[1].split())


def test_no_command_but_a_download_uses_the_network(tmp_path, people, portrait, monkeypatch):
    monkeypatch.delenv("CI", raising=False)  # OpenVINO's telemetry keeps quiet under CI
    g, raw = tmp_path / "g", tmp_path / "raw.npy"
    ran, loaded = watched(
        ["enroll", g, people],
        ["search", g, portrait],
        ["verify", portrait, portrait],
        ["embed", people, "--out", raw],
        ["protect", raw, tmp_path / "out.npy"],
        ["tighten", g, "--everyone", "--suppress", "age"],
        ["copy", g, tmp_path / "copy"],
        ["forget", g, "p0"],
        ["doctor"],
    )
    assert ran.out.count("CODE 0") == 9 and "NETWORK" not in ran.err
    assert not loaded & {"openvino_telemetry", "torch", "sklearn"}
    monkeypatch.setenv("ASPECD_FR_PACK_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "NETWORK" in watched(["verify", portrait, portrait, "--pack", "buffalo_m"])[0].err


def test_quick_commands_load_no_model(gallery):
    assert "numpy" not in watched(["--help"])[1]
    ran, loaded = watched(["list", gallery], ["info", gallery])
    assert ran.out.count("CODE 0") == 2
    assert not loaded & {"insightface", "onnxruntime", "openvino", "cv2", "faiss"}


@pytest.mark.parametrize(("column", "cell"), [("supress", ""), ("To hide", "Age; gender")])
def test_consent_under_another_header_is_not_passed_over(tmp_path, portrait, column, cell):
    manifest = write_csv(tmp_path / "m.csv", ["person", "photo", column], [["a", portrait, cell]])
    cli("enroll", tmp_path / "g", "--manifest", manifest).refused(column.lower(), "'suppress'")


def test_consent_survives_embedding(tmp_path, portrait):
    rows = [["a", portrait, "age"]]
    manifest = write_csv(tmp_path / "m.csv", ["person", "photo", "suppress"], rows)
    cli("embed", "--manifest", manifest, "--out", tmp_path / "e.npy")
    cli("enroll", tmp_path / "g", "--templates", tmp_path / "e.npy", "--labels", tmp_path / "e.csv")
    assert cli("list", tmp_path / "g", "--json").lines[0]["suppress"] == ["age"]


def test_a_mistyped_folder_makes_no_gallery(tmp_path):
    cli("enroll", tmp_path / "g", tmp_path / "photoz").refused("no folder")
    assert not (tmp_path / "g").exists()

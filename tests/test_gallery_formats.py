"""Galleries of earlier formats open whole. Those releases themselves write most of those here."""

import io
import json
import shlex
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from gallery_support import as_user, files_of
from support import COMMAND, ROOT, again, cli, names, process, strangers

from aspecd_fr import Entry, Gallery, GalleryError, restore
from aspecd_fr.stores.contract import FORMAT

DATA = ROOT / "tests" / "data"
ODD_NAMES = ["Zoë\u200b", "Zoë", "Ann\xa0Lee", "\u200b"]
WRITE = """
import json, sys, numpy as np, aspecd_fr
raw, people = np.load("raw.npy"), json.load(open("people.json"))
first, second, probes = raw
with aspecd_fr.Gallery(sys.argv[1]) as gallery:
    gallery.enroll_templates(people, first, "gender")
    gallery.enroll_templates(people[::9], second[::9], "gender")
    gallery.tighten(people[:1200:5], "age")
    gallery.forget(*people[3:1200:7])
    matches = gallery.search_templates(probes[:1200:11], top=1)
    json.dump(
        {
            "records": [gallery.export(about.person) for about in gallery.people()],
            "matches": [(m.person, m.candidates[0].score) for m in matches],
        },
        sys.stdout,
    )
"""
DIE = """
import os, signal, sys, aspecd_fr
from aspecd_fr.stores.register import Register
from aspecd_fr.stores.sqlite import file

file._PRAGMAS += ("cache_size = 8", "cache_spill = 8")  # so that the file is changed early
owner, name = Register, "write"
if sys.argv[2] == "last":
    from aspecd_fr.stores.places import open_store
    owner, name = type(open_store(sys.argv[1]).format_1()), "end_migration"
step = getattr(owner, name)
setattr(owner, name, lambda *given: (step(*given), os.kill(os.getpid(), signal.SIGKILL)))
aspecd_fr.Gallery(sys.argv[1])
"""


WRITE_0_2 = """
import json, sys, numpy as np, aspecd_fr
place, backup, erasures, raw, key = (word or None for word in sys.argv[1:])
raw, people = np.load(raw), [f"person-{number}" for number in range(120)]
assert aspecd_fr.__version__ == "0.2.0"
if key:
    aspecd_fr.keygen(key)
with aspecd_fr.Gallery(place, key=key) as gallery:
    gallery.enroll_templates(people, raw[:120], "gender")
    gallery.copy_to(backup)
    gallery.forget("person-0")
    gallery.tighten("person-1", "age")
    gallery.enroll_templates("person-1", raw[1], "gender", expires="2020-01-01")
    gallery.enroll_templates("person-2", raw[120], replace=True)
    gallery.rename("person-3", "renamed")
    gallery.export_erasures(erasures)
    matches = gallery.search_templates(raw, top=1)
    json.dump(
        {
            "records": [gallery.export(about.person) for about in gallery.people()],
            "matches": [(m.person, m.candidates[0].score) for m in matches],
            "receipt": gallery.receipt("person-0").receipt,
        },
        sys.stdout,
    )
"""


def checked_out(commit, folder):
    """Makes a folder one in which Python imports an earlier release."""
    archive = ["git", "-C", ROOT, "archive", commit, "aspecd_fr", "models", "pyproject.toml"]
    done = subprocess.run(archive, capture_output=True) if shutil.which("git") else None
    if not done or done.returncode:
        pytest.skip("needs the project's git history")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def release_0_2(tmp_path_factory):
    return checked_out("c99024e", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = checked_out("e80ff82", tmp_path_factory.mktemp("release"))
    points = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]
    ((group, methods),) = points.items()
    (installed := folder / "aspecd_fr-0.1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: aspecd-fr\nVersion: 0.1.0\n")
    lines = f"[{group}]", *(f"{name} = {target}" for name, target in methods.items())
    (installed / "entry_points.txt").write_text("\n".join(lines))
    raw = strangers(1204)
    np.save(folder / "raw.npy", [raw, again(raw), again(raw, 2)])
    (folder / "people.json").write_text(json.dumps(names(1200, "person-") + ODD_NAMES))
    return folder


def written(release, place):
    ran = process(sys.executable, "-c", WRITE, place, cwd=release)
    if "extension" in ran.err:
        pytest.skip("release 0.1.0 needs pgvector on the server")
    assert ran.code == 0, ran.err
    return json.loads(ran.out)


def assert_whole(gallery, release, expected):
    people = [about.person for about in gallery.people()]
    assert people[-4:] == ["Zoë (2)", "Zoë", "Ann Lee", "unnamed"]
    assert people[:-4] == [record["person"] for record in expected["records"][:-4]]
    for person, record in list(zip(people, expected["records"], strict=True))[::-3]:
        assert (record | {"person": person}).items() <= gallery.export(person).items()
    matches = gallery.search_templates(np.load(release / "raw.npy")[2, :1200:11], top=1)
    assert [match.person for match in matches] == [person for person, _ in expected["matches"]]
    pairs = [
        (m.candidates[0].score, old[1])
        for m, old in zip(matches, expected["matches"], strict=True)
        if m.person
    ]
    assert len(pairs) > 80 and max(abs(new - old) for new, old in pairs) < 2e-4


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_migration_keeps_everyone_and_survives_kills(release, place):
    expected = written(release, place)
    for moment in ("first", "last"):
        assert process(sys.executable, "-c", DIE, place, moment).code == -9
    old = process(*COMMAND, "info", place, "--json", cwd=release)
    assert (old.lines[0]["format"], old.lines[0]["people"]) == (1, len(expected["records"]))
    with Gallery(place) as gallery:
        assert gallery.info()["format"] == FORMAT
        assert_whole(gallery, release, expected)
        first = np.load(release / "raw.npy")[0]
        assert gallery.enroll_templates("person-1", first[1], "gender")[0].status == "unchanged"
        assert gallery.forget("person-1111", "Zoë (2)") == ["person-1111", "Zoë (2)"]
    assert b"person-1111" not in files_of(place) and b"person-1112" in files_of(place)
    process(*COMMAND, "list", place, cwd=release).refused("newer")


def test_a_read_only_file_is_searched_and_restored_from(release, tmp_path, monkeypatch):
    path, live = tmp_path / "g", tmp_path / "live"
    expected = written(release, path)
    shutil.copyfile(path, live)
    for words in (["forget", live, "person-2"], ["tighten", live, "person-4", "--suppress", "age"]):
        assert process(*COMMAND, *words, cwd=release).code == 0
    path.chmod(0o400)
    before = path.read_bytes()
    for exact_up_to in (0, 5000):
        monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", exact_up_to)
        with Gallery(path) as gallery:
            assert gallery.info()["format"] == 1
            assert_whole(gallery, release, expected)
    cli("forget", path, "person-1").refused("read-only")
    assert cli("copy", path, tmp_path / "copy").code == 0
    with Gallery(live) as gallery:
        gallery.rename("person-1", "renamed")
        gallery.forget("renamed")
        result = gallery.restore(path)
        assert (result.erased, result.tightened, result.dropped) == (2, 1, 0)
        assert "person-1" not in gallery and "person-2" not in gallery
    assert path.read_bytes() == before


def test_a_role_that_can_only_read_searches_format_1(release, url, role):
    import psycopg

    expected, probe = written(release, url), np.load(release / "raw.npy")[2, 1]
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"GRANT USAGE ON SCHEMA aspecd_fr TO {role}")
        admin.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA aspecd_fr TO {role}")
    with Gallery(as_user(url, role)) as reader:
        assert_whole(reader, release, expected)
        assert reader.search_templates(probe)[0].person == "person-1"
        assert process(*COMMAND, "forget", url, "person-1", cwd=release).code == 0
        assert reader.search_templates(probe)[0].person is None
        Gallery(url).close()
        with pytest.raises(GalleryError, match="open it again"):
            reader.search_templates(probe)
    with Gallery(as_user(url, role)) as reader:
        assert len(list(reader.people())) == len(expected["records"]) - 1


@pytest.mark.parametrize("keyed", [False, True])
def test_a_gallery_of_0_2_opens_with_its_erasures_in_force(release_0_2, new_place, tmp_path, keyed):
    place, backup, erasures = new_place(), tmp_path / "backup", tmp_path / "list"
    raw, key = strangers(121), tmp_path / "key" if keyed else None
    np.save(tmp_path / "raw.npy", raw)
    files = place, backup, erasures, tmp_path / "raw.npy", key or ""
    ran = process(sys.executable, "-c", WRITE_0_2, *files, cwd=release_0_2)
    assert ran.code == 0, ran.err
    expected = json.loads(ran.out)

    def assert_same(gallery):
        matches = gallery.search_templates(raw, top=1)
        assert [match.person for match in matches] == [person for person, _ in expected["matches"]]
        scores = [match.candidates[0].score for match in matches]
        assert scores == pytest.approx([score for _, score in expected["matches"]], abs=3e-4)
        assert gallery.receipt("person-0").receipt == expected["receipt"]
        results = gallery.enroll_templates(names(5, "person-"), raw[:5], "gender")
        codes = ["forgotten", "profile_kept", "replaced", "renamed", None]
        assert [result.code for result in results] == codes and results[4].status == "unchanged"

    with Gallery(place) as gallery:  # as in 0.2.0, only matching needs the key
        assert [gallery.export(about.person) for about in gallery.people()] == expected["records"]
        info = gallery.info()
        assert (info["format"], info["keyed"], info["sealed"]) == (2, keyed, False)
        assert "Seal this gallery" in info["protection"] and info["seal_with"] in info["protection"]
        assert gallery.copy_to(tmp_path / "copy") == 119
    words = shlex.split(info["seal_with"].replace("OLD.key", str(key)))[1:]
    words[1:3], words[-1] = [place, tmp_path / "sealed"], tmp_path / "new key"
    assert cli(*words).code == 0
    for each, own in ((place, key), (tmp_path / "copy", key), (words[2], words[-1])):
        with Gallery(each, key=own) as gallery:
            assert_same(gallery)
    if keyed:
        cli("reenroll", place, tmp_path / "new", tmp_path).refused("need the key", "--key")
        assert not (tmp_path / "new").exists()

    for target, people in ((place, 119), (new_place(), 118)):
        assert restore(backup, target, erasures, key=key).people == people
        with Gallery(target, key=key) as gallery:
            assert (
                gallery.person("person-1").expired and "age" in gallery.person("person-1").suppress
            )
            found = [match.person for match in gallery.search_templates(raw[:4])]
            assert found == [None, None, None, "person-3"]
    process(*COMMAND, "list", place, cwd=release_0_2).refused("newer")


MOVE_0_2 = """
import sys, aspecd_fr
entries = lambda name: [aspecd_fr.Entry(name, sys.argv[3])]
with aspecd_fr.Gallery(sys.argv[1]) as old, aspecd_fr.Gallery(sys.argv[2]) as new:
    old.enroll_many(entries("b"))
    new.reenroll(old, entries("b"))
    old.rename("b", "z")
    new.reenroll(old, entries("z"))
"""


def test_someone_whom_0_2_gave_a_tombstone_by_mistake_stays(release_0_2, tmp_path, portrait):
    old, new, backup = tmp_path / "old", tmp_path / "new", tmp_path / "backup"
    assert process(sys.executable, "-c", MOVE_0_2, old, new, portrait, cwd=release_0_2).code == 0
    entries = [Entry("z", portrait)]
    with Gallery(old) as first, Gallery(new) as second, Gallery(tmp_path / "next") as third:
        assert second.copy_to(backup) == second.restore(backup).people == 1
        assert second.reenroll(first, entries)[0].status == "unchanged"
        assert third.reenroll(second, entries)[0].status == "enrolled" and "z" in third
        second.forget("z")
        third.reenroll(second, entries)
        assert second.restore(backup).people == len(third) == 0


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_released_format_opens(tmp_path, version):
    """Each file was written once, by the release that brought its format, and never changes."""
    path = shutil.copyfile(DATA / f"format-{version}.sqlite", tmp_path / "g")
    expected = json.loads((DATA / f"format-{version}.json").read_text("utf-8"))
    if "key" in expected:
        (tmp_path / "key").write_text(expected["key"])
    with Gallery(path, key=tmp_path / "key" if "key" in expected else None) as gallery:
        for about, fields in zip(gallery.people(), expected["people"], strict=True):
            assert fields.items() <= about.to_json().items()
        assert gallery.erasures()["erasures"] == expected.get("erasures", [])
        matches = gallery.search_templates(np.array(expected["probes"]))
        assert [match.person for match in matches] == expected["found"]
        scores = [match.candidates[0].score for match in matches]
        assert scores == pytest.approx(expected["scores"], abs=1e-3)
        assert gallery.forget(expected["found"][0]) == expected["found"][:1]


def test_a_damaged_gallery_of_format_1_is_not_migrated(tmp_path):
    content = (DATA / "format-1.sqlite").read_bytes().replace(b"p 3", b"p 2")
    Path(tmp_path / "g").write_bytes(content)
    cli("list", tmp_path / "g").refused("damaged")
    assert (tmp_path / "g").read_bytes() == content

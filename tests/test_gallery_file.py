"""What is particular to a gallery in a file: its bytes, its index, crashes and damage."""

import json
import random
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import PureWindowsPath

import numpy as np
import pytest
from gallery_support import traces_of
from support import COMMAND, ROOT, again, cli, names, process, strangers, write_csv

from aspecd_fr import Gallery, GalleryError
from aspecd_fr.stores.contract import FORMAT
from aspecd_fr.stores.envelopes import UNSEALED
from aspecd_fr.stores.sqlite.file import uri

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def test_corrections_leave_no_byte_behind(tmp_path):
    raw = strangers(400)
    people = [f"person-{n:03}." for n in range(400)]
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates([*people, "twin."], np.r_[raw, again(raw[9:10])])
        traces = [
            b"twin.",
            *(trace for n in ("twin.", people[9]) for trace in traces_of(gallery, n)[:5]),
        ]
        traces += [people[7].encode(), *traces_of(gallery, people[8])]
        for photo in range(12):  # outgrows its cell, more than once
            traces += traces_of(gallery, people[6])
            gallery.enroll_templates(people[6], again(raw[6:7], photo))
        gallery.forget(people[6])
        gallery.rename(people[7], "a much longer name " * 9)
        gallery.enroll_templates(people[8], strangers(1, seed=4), replace=True)
        gallery.merge(people[9], "twin.")
        content = all_bytes(tmp_path)
        assert not [trace for trace in traces if trace in content]
        tokens = [bytes.fromhex(entry["token"]) for entry in gallery.erasures()["erasures"]]
        assert all(token in content for token in tokens)
        assert gallery.purge_erasures() == len(tokens) > 0
        content = all_bytes(tmp_path)
        assert not any(token in content for token in tokens)


def test_forgetting_empties_a_write_ahead_log(tmp_path, monkeypatch):
    monkeypatch.setattr("aspecd_fr.stores.sqlite.store._SECONDS_FOR_READERS", 0.2)
    path = tmp_path / "g"
    with Gallery(path) as gallery, closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("PRAGMA journal_mode = WAL")
        gallery.enroll_templates(["person-a", "person-b", "person-c"], strangers(3))
        other.execute("BEGIN")
        other.execute("SELECT count(*) FROM cells").fetchall()
        with pytest.raises(GalleryError, match="run this again"):
            gallery.forget("person-a")
        other.execute("COMMIT")
        assert gallery.forget("person-a") == ["person-a"]
        gallery.forget("person-b")
        content = all_bytes(tmp_path)
        assert [f"person-{n}".encode() in content for n in "abc"] == [False, False, True]


@pytest.mark.parametrize("exact_up_to", [0, 1000])
@pytest.mark.parametrize("put", [shutil.move, shutil.copyfile], ids=["mv", "cp"])
def test_an_open_gallery_follows_its_file(tmp_path, monkeypatch, put, exact_up_to):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", exact_up_to)
    raw, path, other = strangers(4), tmp_path / "g", tmp_path / "other"
    with Gallery(path) as running:
        running.enroll_templates(names(2), raw[:2])
        shutil.copyfile(path, other)
        running.enroll_templates(["p2"], raw[2])
        with Gallery(other) as changed:  # as many transactions, so SQLite's own counter agrees
            changed.enroll_templates(["p3"], raw[3])
        assert [m.person for m in running.search_templates(raw)] == ["p0", "p1", "p2", None]
        put(other, path)
        assert [m.person for m in running.search_templates(raw)] == ["p0", "p1", None, "p3"]
        cli("forget", path, "p0")
        assert running.search_templates(raw[0])[0].person is None
        Gallery(tmp_path / "unrelated").close()
        put(tmp_path / "unrelated", path)
        with pytest.raises(GalleryError, match="replaced by another"):
            running.search_templates(raw)
        path.unlink()
        with pytest.raises(GalleryError, match="there is no gallery"):
            running.search_templates(raw)


CRASH = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript(
    "PRAGMA cache_size = 1; BEGIN; PRAGMA user_version = 2; UPDATE cells SET content = x'00';"
    "UPDATE codes SET content = x'00'"
)
os._exit(0)
"""


@pytest.mark.parametrize("backup_by", ["copy", "cp", None])
def test_a_crashs_journal_mends_its_own_file_and_no_other(tmp_path, backup_by):
    path, backup = tmp_path / "g", tmp_path / "backup"
    with Gallery(path) as gallery:
        gallery.enroll_templates(names(30), strangers(30))
        gallery.copy_to(backup) if backup_by == "copy" else shutil.copyfile(path, backup)
        gallery.enroll_templates(names(30, "later"), strangers(30, seed=2))
    assert process(sys.executable, "-c", CRASH, path).code == 0
    if backup_by:
        shutil.copyfile(backup, path)
        cli("list", path).refused("g-journal", "delete it")
        assert path.read_bytes() == backup.read_bytes()
        (tmp_path / "g-journal").unlink()
    assert len(listed(path)) == (30 if backup_by else 60)


def test_a_windows_network_path_has_no_authority():
    assert uri(PureWindowsPath(r"\\files\share\a b#.g")) == "file:////files/share/a%20b%23.g"
    assert uri(PureWindowsPath(r"C:\g")) == "file:///C:/g"


def test_forgetting_and_tightening_leave_no_byte_behind(tmp_path):
    raw, generator, path = strangers(5000), random.Random(0), tmp_path / "g"
    people = [f"person {n:05} {'é' * generator.randrange(90)}." for n in range(5000)]
    with Gallery(path) as gallery, Gallery(path) as reader:
        for start in range(0, 5000, 700):
            gallery.enroll_templates(
                people[start : start + 700], raw[start : start + 700], "gender"
            )
        reader.search_templates(raw[0])
        rows = [0, 4999, *generator.sample(range(1, 4999), 28)]
        stored = [np.array(gallery.export(people[row])["template"], "<f2") for row in rows]
        traces = [trace for row in rows for trace in traces_of(gallery, people[row])]
        content = all_bytes(tmp_path)
        assert all(trace in content for trace in traces)
        assert not any(
            raw[rows[0]].astype(kind)[:8].tobytes() in content for kind in ("<f2", "<f4")
        )
        gallery.enroll_templates(
            [people[row] for row in rows[:10]], again(raw[rows[:10]]), "gender"
        )
        gallery.tighten([people[row] for row in rows[10:]], "ethnicity")
        content = all_bytes(tmp_path)
        assert not any(template[:16].tobytes() in content for template in stored)
        for row in rows:
            traces.append(np.array(gallery.export(people[row])["template"], "<f2")[:16].tobytes())
            traces.append(people[row][:12].encode())
            gallery.forget(people[row])
        content = all_bytes(tmp_path)
        assert not [trace for trace in traces if trace in content]
        assert len(reader) == 4970


@pytest.fixture
def coded(tmp_path, monkeypatch):
    """A gallery that is searched through its codes, as a large one is."""
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", 0)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(9000), strangers(9000))
    return tmp_path / "g"


def test_a_missing_stale_or_corrupt_index_is_rebuilt(coded):
    ((old,),) = sql(coded, "SELECT content FROM codes WHERE block = 8")
    with Gallery(coded) as gallery:
        gallery.enroll_templates(["late"], strangers(1, seed=7))
    sql(coded, "DELETE FROM codes WHERE block = 0")
    sql(coded, "UPDATE codes SET content = randomblob(length(content)) WHERE block = 4")
    sql(coded, "UPDATE codes SET content = ? WHERE block = 8", old)
    probes = np.r_[strangers(9000)[[5, 5000]], strangers(1, seed=7)]
    with Gallery(coded) as gallery:
        assert [match.person for match in gallery.search_templates(probes)] == [
            "p5",
            "p5000",
            "late",
        ]


@pytest.mark.parametrize("damage", ["text", "database", "cut", "page", "newer", "modules"])
def test_a_damaged_gallery_is_refused_and_left_alone(tmp_path, portrait, damage):
    path = tmp_path / "staff.gallery"
    with Gallery(path) as gallery:
        gallery.enroll_templates(names(50), strangers(50))
    content = path.read_bytes()
    if damage == "database":
        path.unlink()
        sql(path, "CREATE TABLE invoices (total)")
    elif damage == "newer":
        sql(path, f"PRAGMA user_version = {FORMAT + 1}")
    else:
        changed = {
            "text": b"my notes" * 99,
            "cut": content[: len(content) // 2],
            "page": content[: 5 * 16384] + b"\xff" * 16384 + content[6 * 16384 :],
            "modules": content[:3_000_100] + b"xxxx" + content[3_000_104:],
        }
        path.write_bytes(changed[damage])
    before = path.read_bytes()
    for words in (["list", path], ["enroll", path, portrait]):
        cli(*words).refused("staff.gallery", *["newer"] * (damage == "newer"))
    assert path.read_bytes() == before


def test_an_sql_error_is_not_taken_for_damage(tmp_path):
    with Gallery(tmp_path / "g") as gallery:
        refuse = "SELECT RAISE(ABORT, 'read-only until the audit')"
        sql(tmp_path / "g", f"CREATE TRIGGER frozen BEFORE INSERT ON cells BEGIN {refuse}; END")
        with pytest.raises(GalleryError, match="until the audit") as raised:
            gallery.enroll_templates("a", strangers(1))
        assert raised.value.code != "damaged" and "backup" not in str(raised.value)
        assert gallery._store._file.one("PRAGMA fullfsync") == 1


def test_an_index_that_hides_someone_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("aspecd_fr.stores.sqlite.store._CHECKED_BYTES", 0)
    path = tmp_path / "g"
    with Gallery(path) as gallery:
        gallery.enroll_templates(names(3), strangers(3))
    ((page,),) = sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'directory_by_bucket'")
    content = bytearray(path.read_bytes())
    start = (page - 1) * sql(path, "PRAGMA page_size")[0][0]
    content[content.index(UNSEALED.bucket("p2").to_bytes(3), start) + 2] ^= 1
    path.write_bytes(content)
    cli("forget", path, "p2").refused("damaged")
    cli("tighten", path, "p2", "--suppress", "age").refused("damaged")


def test_a_damaged_length_makes_no_person_of_the_first_erased_record(tmp_path):
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(3), strangers(3))
        gallery.forget("p0")
    first = "WHERE cell = (SELECT cell FROM directory WHERE number = 0)"
    ((stored,),) = sql(tmp_path / "g", f"SELECT content FROM cells {first}")
    sql(tmp_path / "g", f"UPDATE cells SET content = ? {first}", stored[:4] + b"@" + stored[5:])
    with Gallery(tmp_path / "g") as gallery:
        assert [about.person for about in gallery.people()] == ["p1", "p2"]


@pytest.mark.parametrize("size", ["small", "large"])
def test_a_flipped_bit_is_reported_or_harmless(tmp_path, monkeypatch, size):
    """A large file is not checked when it is opened, and is searched through its codes."""
    if size == "large":
        monkeypatch.setattr("aspecd_fr.stores.sqlite.store._CHECKED_BYTES", 0)
        monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", 0)
    path, data = tmp_path / "g", ROOT / "tests" / "data"
    shutil.copyfile(data / "format-1.sqlite", path)  # for its modules, which are quick to load
    raw = np.array(json.loads((data / "format-1.json").read_text("utf-8"))["probes"])

    def outcomes():
        with Gallery(path, create=False) as gallery:
            everyone = [about.person for about in gallery.people()]
            yield everyone, gallery.search_templates(raw), gallery.erasures(), len(gallery)
            yield [record.about for page in gallery._parts.register.pages() for record in page]
            yield gallery.forget(*everyone), gallery.search_templates(raw)

    with Gallery(path) as gallery:
        gallery.forget("007")
    sql(path, "VACUUM")
    whole = path.read_bytes()
    ((modules,),) = sql(path, "SELECT value FROM settings WHERE key = 'modules'")
    expected, generator, reported = list(outcomes()), random.Random(0), 0
    # Only where there is something to damage, and seldom in the modules, which are most of it.
    places = [
        place
        for start in range(0, len(whole), 16)
        if any(piece := whole[start : start + 16]) and (piece not in modules or start % 4096 == 0)
        for place in range(start, start + 16)
    ]
    edges = [place for place in places if not 64 < place % 16384 < 16384 - 160]
    for place in generator.sample(places, 150) + generator.sample(edges, 350):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << generator.randrange(8)
        path.write_bytes(flipped)
        try:
            for outcome, right in zip(outcomes(), expected, strict=True):
                assert outcome == right, place
        except GalleryError as error:
            assert "damaged" in str(error) or error.code == "read_only", place
            reported += 1
    assert reported > 100


@posix
def test_files_are_private(tmp_path, portrait):
    cli("enroll", tmp_path / "g", portrait)
    cli("copy", tmp_path / "g", tmp_path / "backup")
    cli("export", tmp_path / "g", "portrait", "--out", tmp_path / "record.json")
    cli("embed", portrait, "--out", tmp_path / "raw.npy")
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o600] * 5


@pytest.fixture
def bulk(tmp_path):
    np.save(tmp_path / "raw.npy", strangers(20_000))
    write_csv(tmp_path / "l.csv", ["person"], zip(names(20_000)))
    files = "--templates", tmp_path / "raw.npy", "--labels", tmp_path / "l.csv"
    return [*COMMAND, "enroll", tmp_path / "g", *files, "--method", "aspecd", "--json"]


def reported(output):
    whole = [json.loads(line) for line in output.splitlines() if line.endswith("}")]
    return [line["person"] for line in whole if line["status"] == "enrolled"]


def listed(path):
    return {line["person"]: line["photos"] for line in cli("list", path, "--json").lines}


@posix
def test_what_was_reported_survives_kills(tmp_path, bulk):
    generator, told = random.Random(1), []
    for _ in range(4):
        with (tmp_path / "out").open("w") as out, subprocess.Popen(bulk, stdout=out) as run:
            while run.poll() is None and not (tmp_path / "g-journal").exists():
                time.sleep(0.001)
            time.sleep(generator.uniform(0, 0.4))
            run.kill()
        told += reported((tmp_path / "out").read_text())
        assert set(told) <= set(listed(tmp_path / "g"))
    told += reported(process(*bulk).out)
    assert len(told) == len(set(told))
    assert listed(tmp_path / "g") == dict.fromkeys(names(20_000), 1)


@posix
def test_what_was_reported_survives_a_full_disk(tmp_path, bulk):
    import resource

    ran = process(
        *bulk, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20 << 20,) * 2)
    )
    assert ran.code == 2 and "disk full" in ran.err
    assert 0 < len(reported(ran.out)) < 20_000
    assert set(reported(ran.out)) == set(listed(tmp_path / "g"))
    assert process(*bulk).code == 0 and len(listed(tmp_path / "g")) == 20_000


def test_processes_enrol_at_once(tmp_path, bulk):
    outputs = [(tmp_path / f"out{number}").open("w+") for number in range(2)]
    runs = [subprocess.Popen(bulk, stdout=output) for output in outputs]
    assert [run.wait() for run in runs] == [0, 0]
    told = []
    for output in outputs:
        with output:
            output.seek(0)
            told += reported(output.read())
    assert sorted(told) == sorted(names(20_000))


@posix
def test_ctrl_c_stops_enrolment(tmp_path, portrait):
    manifest = write_csv(
        tmp_path / "m.csv", ["person", "photo"], [(n, portrait) for n in names(50_000)]
    )
    words = [*COMMAND, "enroll", tmp_path / "g", "--manifest", manifest, "--json"]
    with subprocess.Popen(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,  # or communicate() would miss what readline() had read ahead
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        first = run.stdout.readline()
        run.send_signal(signal.SIGINT)
        out, err = run.communicate(timeout=60)
    assert run.returncode == 2 and b"interrupted" in err and b"Traceback" not in err
    told = set(reported((first + out).decode()))
    assert set() < told <= set(listed(tmp_path / "g")) < set(names(50_000))

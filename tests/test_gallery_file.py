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

import numpy as np
import pytest
from support import COMMAND, ROOT, again, cli, names, process, strangers, write_csv

from aspecd_fr import Gallery, GalleryError, Protector
from aspecd_fr.gallery.codes import Coder
from aspecd_fr.gallery.store import FORMAT

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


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
        coder = Coder.for_axes(gallery.modules.axes)
        codes = [code.tobytes() for code in coder.encode(np.array(Protector("gender")(raw[rows])))]
        digests = [
            sql(path, "SELECT digest FROM photos WHERE person = ?", r + 1)[0][0] for r in rows
        ]
        traces = (
            [t[at : at + 16].tobytes() for t in stored for at in (0, 250, 496)] + codes + digests
        )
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
    monkeypatch.setattr("aspecd_fr.gallery.index.EXACT_UP_TO", 0)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(9000), strangers(9000))
    return tmp_path / "g"


def test_codes_find_what_brute_force_does(coded):
    probes = np.r_[again(strangers(9000)[::60], noise=1.5), strangers(150, seed=3)]
    best = (Protector()(probes) @ Protector()(strangers(9000)).T).argmax(axis=1)
    with Gallery(coded) as gallery:
        found = [match.candidates[0].person for match in gallery.search_templates(probes)]
    assert np.mean(np.array(found) == np.array(names(9000))[best]) >= 0.99


def test_a_gpu_finds_what_the_cpu_does(tmp_path):
    import faiss

    if not faiss.get_num_gpus():
        pytest.skip("needs a GPU with faiss-gpu")
    probes = again(strangers(9000)[::90])
    with (
        Gallery(tmp_path / "g", device="cpu") as cpu,
        Gallery(tmp_path / "g", device="cuda") as gpu,
    ):
        cpu.enroll_templates(names(9000), strangers(9000))
        for forgotten in ("nobody", "p90"):
            cpu.forget(forgotten)
            ours, theirs = (own.search_templates(probes, top=1000) for own in (cpu, gpu))
            assert [match.person for match in theirs] == [match.person for match in ours]
        assert [match.person for match in theirs[:3]] == ["p0", None, "p180"]


def test_a_missing_stale_or_corrupt_index_is_rebuilt(coded):
    ((old,),) = sql(coded, "SELECT codes FROM blocks WHERE id = 2")
    with Gallery(coded) as gallery:
        gallery.enroll_templates(["late"], strangers(1, seed=7))
    sql(coded, "DELETE FROM blocks WHERE id = 0")
    sql(coded, "UPDATE blocks SET codes = randomblob(length(codes)) WHERE id = 1")
    sql(coded, "UPDATE blocks SET codes = ? WHERE id = 2", old)
    probes = np.r_[strangers(9000)[[5, 5000]], strangers(1, seed=7)]
    with Gallery(coded) as gallery:
        assert [match.person for match in gallery.search_templates(probes)] == [
            "p5",
            "p5000",
            "late",
        ]
    assert len(sql(coded, "SELECT id FROM blocks")) == 3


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


def test_a_changed_template_is_noticed(tmp_path):
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(["a", "b"], strangers(2))
        sql(tmp_path / "g", "UPDATE templates SET name = 'c' WHERE name = 'a'")
        with pytest.raises(GalleryError, match="damaged"):
            gallery.search_templates(strangers(1))


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_released_format_opens(tmp_path, version):
    """Each file was written once, by the release that brought its format, and never changes."""
    path = shutil.copy(ROOT / "tests" / "data" / f"format-{version}.sqlite", tmp_path)
    expected = json.loads((ROOT / "tests" / "data" / f"format-{version}.json").read_text("utf-8"))
    with Gallery(path, create=False) as gallery:
        assert [about.to_json() for about in gallery.people()] == expected["people"]
        matches = gallery.search_templates(np.array(expected["probes"]))
        assert [match.person for match in matches] == expected["found"]
        scores = [match.candidates[0].score for match in matches]
        assert scores == pytest.approx(expected["scores"], abs=1e-3)
        assert gallery.forget(expected["found"][0]) == expected["found"][:1]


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
        *bulk, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (13 << 20,) * 2)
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

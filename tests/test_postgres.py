"""What is particular to a gallery on a server."""

import os
import re
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from gallery_support import as_user, files_of, traces_of
from support import again, cli, names, process, strangers

from aspecd_fr import Gallery, GalleryError

psycopg = pytest.importorskip("psycopg")


def test_forget_erases_from_tables_indexes_and_statistics(url, monkeypatch):
    monkeypatch.setattr("aspecd_fr.stores.postgres.store._BLOCKS_A_PART", 1)
    monkeypatch.setattr("aspecd_fr.stores.postgres.store._PART", 1024)
    people, raw = [f"person-{n:04}" for n in range(3100)], strangers(3100)
    with Gallery(url) as gallery, psycopg.connect(url, autocommit=True) as admin:
        gallery.enroll_templates(people, raw, "gender")
        admin.execute("ANALYZE")
        traces = [people[0].encode(), people[2100].encode(), *traces_of(gallery, people[0])]
        traces += traces_of(gallery, people[1100]) + traces_of(gallery, people[3099])[:3]
        content = files_of(url)
        assert sum(trace in content for trace in traces) >= len(traces) - 1  # one may span pages
        gallery.enroll_templates(people[:1], again(raw[:1]), "gender")
        gallery.tighten(people[3099], "ethnicity")
        gallery.rename(people[2100], "someone")
        gallery.enroll_templates(people[1100], strangers(1, seed=3), "gender", replace=True)
        gallery.forget(people[0])
        content = files_of(url)
        assert not [trace for trace in traces if trace in content]
        token = bytes.fromhex(gallery.receipt(people[0]).receipt)
        gallery.purge_erasures()
        assert token in content and token not in files_of(url)
        assert len(list(gallery.people())) == 3099


def test_old_snapshots_do_not_keep_a_forgotten_row(url, new_database):
    with (
        Gallery(url) as gallery,
        psycopg.connect(url) as here,
        psycopg.connect(new_database()) as elsewhere,
    ):
        gallery.enroll_templates(["person-a"], strangers(1))
        for old in (here, elsewhere):
            old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()")
        assert gallery.forget("person-a") == ["person-a"]
        assert b"person-a" not in files_of(url)


def test_an_older_snapshot_still_sees_everyone_else(url):
    with Gallery(url) as gallery, psycopg.connect(url) as old:
        gallery.enroll_templates(names(5), strangers(5))
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()")
        gallery.forget("p0")
        assert old.execute("SELECT count(*) FROM aspecd_fr.records").fetchone() == (5,)


@pytest.mark.parametrize("change", ["forget", "purge", None])
def test_a_dump_is_whole_or_fails(url, new_database, change):
    """`pg_dump` takes its snapshot before its locks. Here the change falls between the two."""
    with psycopg.connect(url, autocommit=True) as admin:
        (folder,) = admin.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchone()
    dump, load = (shutil.which(program, path=folder) for program in ("pg_dump", "psql"))
    if not dump:
        pytest.skip("needs the server's pg_dump on this machine")
    with Gallery(url, method="aspecd") as gallery, psycopg.connect(url) as holder:
        gallery.enroll_templates(names(5), strangers(5))
        gallery.forget("p4")
        holder.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        (snapshot,) = holder.execute("SELECT pg_export_snapshot()").fetchone()
        if change:
            gallery.forget("p0") if change == "forget" else gallery.purge_erasures()
        ran = process(dump, "--snapshot", snapshot, url)
    if change:
        assert ran.code == 1 and "does not exist" in ran.err
        return
    copy = new_database()
    assert process(load, "-v", "ON_ERROR_STOP=1", copy, input=ran.out).code == 0
    with Gallery(copy) as restored:
        assert restored.forget("p1") == ["p1"] and len(list(restored.people())) == 3


def test_a_reader_that_blocks_erasure_is_reported(url, monkeypatch):
    monkeypatch.setattr("aspecd_fr.stores.postgres.store._SECONDS_FOR_READERS", 0.3)
    with Gallery(url) as gallery:
        gallery.enroll_templates(["person-a"], strangers(1))
    with psycopg.connect(url) as dump:
        dump.execute("SELECT count(*) FROM aspecd_fr.records")
        cli("forget", url, "person-a").refused("run this again")
    ran = cli("forget", url, "person-a")
    assert ran.code == 0 and "Forgot person-a" in ran.out
    assert b"person-a" not in files_of(url)


@pytest.mark.parametrize("right", ["CREATE ON DATABASE {database}", "ALL ON SCHEMA aspecd_fr"])
def test_no_superuser_and_no_extension_is_needed(url, role, right):
    with psycopg.connect(url, autocommit=True) as admin:
        if "SCHEMA" in right:
            admin.execute("CREATE SCHEMA aspecd_fr")
        admin.execute(f"GRANT {right.format(database=admin.info.dbname)} TO {role}")
        with Gallery(as_user(url, role)) as gallery:
            gallery.enroll_templates(["person-a", "b"], strangers(2))
            assert gallery.forget("person-a") == ["person-a"]
        assert admin.execute("SELECT extname FROM pg_extension").fetchall() == [("plpgsql",)]
    assert b"person-a" not in files_of(url)


@pytest.mark.parametrize("exact_up_to", [0, 1000])
def test_no_probe_reaches_the_server(url, monkeypatch, exact_up_to):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", exact_up_to)
    raw, sent, execute = strangers(50), [], psycopg.Connection.execute

    def noting(connection, statement, values=None, **options):
        sent.append(values)
        return execute(connection, statement, values, **options)

    with Gallery(url) as gallery:
        gallery.enroll_templates(names(50), raw)
        gallery.search_templates(raw[0])
        monkeypatch.setattr(psycopg.Connection, "execute", noting)
        assert gallery.search_templates(again(raw[7:8]), top=1)[0].person == "p7"
    assert sent[0] == ("totals",) and len(sent) == (1 if exact_up_to else 2)
    assert all(re.fullmatch(r"\{\d+(,\d+){6}\}", numbers) for (numbers,) in sent[1:])


@pytest.fixture
def pooled(url, tmp_path):
    """The database through PgBouncer, whose two connections take transactions in turn."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        pytest.skip("needs pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    target = psycopg.conninfo.conninfo_to_dict(url)
    (tmp_path / "pool.ini").write_text(
        f"[databases]\npooled = {psycopg.conninfo.make_conninfo(**target)}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        "server_reset_query_always = 1\n"
    )
    user = ["-u", "nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen([program, *user, tmp_path / "pool.ini"], stderr=subprocess.PIPE) as run:
        assert any(b"process up" in line for line in run.stderr)
        threading.Thread(target=run.stderr.read, daemon=True).start()
        yield f"postgresql://anyone@127.0.0.1:{port}/pooled"
        run.kill()


def test_through_a_pooler_in_transaction_mode(url, pooled):
    raw = strangers(24)

    def work(row):
        gallery.enroll_templates([f"person-{row}."], raw[row])
        assert gallery.search_templates(raw[row])[0].person == f"person-{row}."
        return gallery.forget(f"person-{row}.") if row % 6 == 0 else []

    with Gallery(pooled) as gallery, ThreadPoolExecutor(3) as pool:
        assert sum(map(len, pool.map(work, range(24)))) == 4 and len(gallery) == 20
    assert b"person-6." not in files_of(url)


def test_a_lost_connection_loses_nothing_reported(url, monkeypatch):
    from aspecd_fr.stores.postgres.store import PostgresStore

    monkeypatch.setattr("aspecd_fr.gallery.requests.BATCH", 50)
    raw, told, set_block = strangers(120), [], PostgresStore.set_block
    cut = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )

    def cut_off_the_second_batch(*given):
        if told:
            admin.execute(cut)
        set_block(*given)

    with (
        Gallery(url) as gallery,
        psycopg.connect(url, autocommit=True) as admin,
    ):
        with monkeypatch.context() as patch, pytest.raises(GalleryError, match="lost the conn"):
            patch.setattr(PostgresStore, "set_block", cut_off_the_second_batch)
            gallery.enroll_templates(names(120), raw, report=told.append)
        assert [about.person for about in gallery.people()] == [result.person for result in told]
        admin.execute(cut)  # between calls, it goes unnoticed
        statuses = [result.status for result in gallery.enroll_templates(names(120), raw)]
        assert statuses.count("unchanged") == len(told) == 50 and len(gallery) == 120


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE aspecd_fr.records SET content = set_bit(content, 410, 1 - get_bit(content, 410))",
        "DELETE FROM aspecd_fr.records WHERE number = 1",
    ],
)
def test_damage_is_reported(url, tmp_path, damage):
    with Gallery(url) as gallery, psycopg.connect(url, autocommit=True) as admin:
        gallery.enroll_templates(names(3), strangers(3))
        admin.execute(damage)
    for words in (["list"], ["copy", tmp_path / "copy"], ["forget", "p1"]):
        cli(words[0], url, *words[1:]).refused("damaged")


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun%ter2", "hun ter2"])
def test_a_password_never_shows(url, password):
    place = url.split("@")[-1].removeprefix("postgresql://")
    wrong = f"postgresql://nobody:{password}@{place}"
    for words in (
        ["list", wrong],
        ["list", f"postgresql://nobody@{place}?password={password}"],
        ["list", "g", wrong],
        ["list", wrong.replace("postgresql", "mysql")],
        [wrong],
    ):
        ran = cli(*words)
        assert ran.code == 2 and "ter2" not in ran.out + ran.err, ran.err


def test_a_database_without_a_gallery_is_missing(url):
    cli("list", url).refused("there is no gallery")

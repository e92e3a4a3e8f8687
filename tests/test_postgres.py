"""What is particular to a gallery on a server."""

import numpy as np
import pytest
from support import again, cli, names, strangers

from aspecd_fr import Gallery, GalleryError, Protector

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def url(new_database):
    return new_database()


def files_of(url):
    """Every byte of the database's tables and indexes, as they lie on the server's disk."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        rows = connection.execute(
            "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class"
            " WHERE pg_relation_filepath(oid) IS NOT NULL AND NOT relisshared",
            binary=True,
        )
        return b"".join(content for (content,) in rows)


def test_forget_erases_from_tables_indexes_and_statistics(url, monkeypatch):
    monkeypatch.setattr("aspecd_fr.gallery.postgres_store.SEGMENT_ROWS", 400)
    people, raw = [f"person-{n:04}" for n in range(1000)], strangers(1000)
    with Gallery(url) as gallery, psycopg.connect(url, autocommit=True) as admin:
        gallery.enroll_templates(people, raw, "gender")
        admin.execute("ANALYZE")
        old = [
            np.array(gallery.export(people[row])["template"], "<f2")[:16].tobytes()
            for row in (0, 999)
        ]
        traces = [*old, people[0].encode()]
        content = files_of(url)
        assert all(trace in content for trace in traces)
        gallery.enroll_templates(people[:1], again(raw[:1]), "gender")
        gallery.tighten(people[999], "ethnicity")
        gallery.forget(people[0])
        content = files_of(url)
        assert not [trace for trace in traces if trace in content]


def test_an_old_transaction_that_blocks_erasure_is_reported(url, monkeypatch):
    monkeypatch.setattr("aspecd_fr.gallery.postgres_store._SECONDS_FOR_READERS", 0.5)
    with Gallery(url) as gallery:
        gallery.enroll_templates(["person-a"], strangers(1))
        with psycopg.connect(url) as old:
            old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            with pytest.raises(GalleryError, match="older transaction"):
                gallery.forget("person-a")
        monkeypatch.undo()
        assert gallery.forget("person-a") == []
    assert b"person-a" not in files_of(url)


def test_indexed_search_with_a_rare_profile_and_many_deletions(url, monkeypatch):
    monkeypatch.setattr("aspecd_fr.gallery.postgres_store.SEGMENT_ROWS", 3000)
    raw = strangers(7000)
    with Gallery(url) as gallery:
        gallery.enroll_templates(names(7000), raw)
        gallery.forget(*(name for row, name in enumerate(names(7000)) if row % 4))
        probes = np.r_[again(raw[::80], noise=1.3), strangers(40, seed=2)]
        best = (Protector()(probes) @ Protector()(raw[::4]).T).argmax(axis=1) * 4
        found = [match.candidates[0].person for match in gallery.search_templates(probes)]
        assert np.mean(np.array(found) == np.array(names(7000))[best]) >= 0.99
        gallery.tighten(names(7000)[::400], "age")
        assert [m.person for m in gallery.search_templates(again(raw[::400]))] == names(7000)[::400]
    with psycopg.connect(url) as connection:
        indexes = "SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%ivfflat%'"
        assert connection.execute(indexes).fetchone() == (2,)


def test_a_lost_connection_loses_nothing_reported(url):
    raw = strangers(6000)
    with Gallery(url) as gallery, psycopg.connect(url, autocommit=True) as admin:
        results, told = gallery.stream_templates(names(6000), raw, [None] * 6000), []
        with pytest.raises(GalleryError, match="lost the connection"):
            for result in results:
                if not told:
                    admin.execute(
                        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                        " WHERE datname = current_database() AND pid <> pg_backend_pid()"
                    )
                told.append(result.person)
        assert [about.person for about in gallery.people()] == told
        statuses = [result.status for result in gallery.enroll_templates(names(6000), raw)]
        assert statuses.count("unchanged") == len(told) and len(gallery) == 6000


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

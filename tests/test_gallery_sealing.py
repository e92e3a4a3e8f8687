"""A sealed gallery shows nothing of anyone without its key, on both stores."""

import base64
import json
import pickle
import sqlite3
import stat
import struct
import sys
from contextlib import closing

import numpy as np
import pytest
from gallery_support import files_of, traces_of
from support import again, cli, names, strangers

import aspecd_fr
from aspecd_fr import Gallery, GalleryError, Protector, SecretKeyError, keygen
from aspecd_fr.stores.envelopes import UNSEALED
from aspecd_fr.stores.places import open_store

RAW = strangers(12)


@pytest.fixture
def key(tmp_path_factory):
    return tmp_path_factory.mktemp("keys") / "site.key"


def found(gallery, templates):
    return [match.person for match in gallery.search_templates(templates)]


def rows_of(place):
    """All that the store holds, as a thief reads it."""
    with closing(open_store(place)) as store:
        size = json.loads(store.setting("outline")[8:].split(b"\n")[0])[1]
        return {
            "settings": {name: store.setting(name) for name in store.setting_names()},
            "records": store.records(range(size)),
            "blocks": {0: store.block(0)},
            "log": store.log_entries(),
        }


def test_the_bytes_tell_nothing_of_anyone(place, new_place, key, people):
    photo, backup = people / "p0" / "a.jpg", new_place()
    with Gallery(place, key=key) as gallery:
        gallery.enroll("person-photo", photo, expires="2131-02-01")
        gallery.enroll_templates(names(12, "person-"), RAW, "gender")
        traces = [t for name in ("person-photo", "person-3") for t in traces_of(gallery, name)]
        traces += [bytes.fromhex(gallery.person("person-3").uid), gallery._parts.photo_salt]
        gallery.tighten("person-1", "age")
        gallery.rename("person-2", "person-renamed")
        gallery.forget("person-4")
        traces += [bytes.fromhex(entry["token"]) for entry in gallery.erasures()["erasures"]]
        traces += [gallery._parts.salt, b"person-", b"forgotten", b'"changed"', b'[["gender']
        modules = gallery._header.modules_file
    assert cli("copy", place, backup).code == 0
    secret = key.read_text().strip()
    traces += [secret.encode(), bytes.fromhex(secret)]
    traces = [trace for trace in traces if trace not in modules]
    for stolen in (place, backup):
        content = files_of(stolen)
        server = files_of(new_place()) if "://" in stolen else b""  # its own catalogues
        assert len(traces) > 20 and not [t for t in traces if t in content and t not in server]
        with closing(open_store(stolen)) as store:
            assert not store.numbers([UNSEALED.bucket(name) for name in names(12, "person-")])


def test_galleries_of_different_people_look_alike(new_place, key):
    def shape(people, photos, suppress, expires):
        with Gallery(place := new_place(), key=key) as gallery:
            rows = np.concatenate([again(RAW[:3], photo) for photo in range(photos)])
            gallery.enroll_templates(people * photos, rows, suppress, expires=expires)
            gallery.tighten(people[0], "age") if expires else gallery.forget(people[0])
            gallery.forget(people[1]) if expires else gallery.tighten(people[1], "age")
        rows = rows_of(place)
        return {table: sorted(map(len, own.values()))[-2:] for table, own in rows.items()} | {
            "settings": {name: len(value) for name, value in rows["settings"].items()},
            "entries": {len(value) for value in rows["log"].values()},
            "records": {struct.unpack_from("<4xI", value)[0] for value in rows["records"].values()},
        }

    short = shape(["a", "b", "c"], 1, "gender", None)
    assert short == shape(["x" * 256, "李" * 256, "y"], 6, "ethnicity,gender", "2131-02-01")


def test_the_servers_log_has_nothing_either(url, key, monkeypatch):
    import psycopg

    sent = []

    def noting(call):
        def noted(self, *given, **options):
            sent.append(repr(given))
            return call(self, *given, **options)

        return noted

    for owner, name in ((psycopg.Connection, "execute"), (psycopg.Copy, "write_row")):
        monkeypatch.setattr(owner, name, noting(getattr(owner, name)))
    with Gallery(url, key=key, method="aspecd") as gallery:
        del sent[:]  # the modules are public
        gallery.enroll_templates(names(3, "person-"), RAW[:3], "gender")
        gallery.tighten("person-0", "ethnicity")
        gallery.forget("person-1")
        assert found(gallery, RAW[:3]) == ["person-0", None, "person-2"]
    assert len(sent) > 20
    assert not [s for s in sent if any(word in s for word in ("person-", "gender", "forgotten"))]


def reframed(stored, place):
    """As someone who knows the format does it: the checksum is right."""
    content = stored[8 : 8 + struct.unpack_from("<4xI", stored)[0]]
    return UNSEALED.wrap(content, b"record", place)


@pytest.mark.parametrize(
    "attack",
    [
        "altered",
        "swapped",
        "transplanted",
        "put back",
        "block",
        "modules",
        "log",
        "directory",
        "setting",
    ],
)
def test_tampering_is_reported(place, new_place, key, attack, monkeypatch):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", 0)
    other = new_place()
    for each in (other, place):
        with Gallery(each, key=key) as gallery:
            gallery.enroll_templates(names(3), RAW[:3])
            before = rows_of(each)
            gallery.forget("p2")
    own = rows_of(place)

    def flipped(stored, at=40):
        return stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]

    with closing(open_store(place)) as store, store.writing():
        records = {
            "altered": {0: flipped(own["records"][0])},
            "swapped": {0: own["records"][1], 1: own["records"][0]},
            "transplanted": {0: rows_of(other)["records"][0]},
            "put back": {2: before["records"][2]},
        }.get(attack, {})
        buckets = store.buckets(list(records))
        store.overwrite([(n, buckets[n], reframed(value, n)) for n, value in records.items()])
        if attack == "block":
            store.set_block(0, before["blocks"][0])
        elif attack == "modules":  # still well formed, with lower thresholds
            lax = own["settings"]["modules"].replace(b'"leaks": false', b'"leaks":  true')
            store.set_setting("modules", reframed(lax, b"modules"))
        elif attack == "directory":
            store.overwrite([(0, store.buckets([0])[0] ^ 1, reframed(own["records"][0], 0))])
        elif attack == "setting":
            store.set_setting("inherited secrets", own["settings"]["calibration"])
        elif attack == "log":
            store.drop_log_entries(list(own["log"])[:1])
    with pytest.raises(GalleryError, match="damaged"), Gallery(place, key=key) as gallery:
        if attack in ("log", "setting"):  # a list must not bring the forgotten person back
            gallery.enroll_templates(["p2"], RAW[2:3])
        elif attack == "directory":
            gallery.forget("p0")
        else:
            list(gallery.people()), gallery.search_templates(RAW[:3])


def test_only_info_and_copy_work_without_the_key(place, key, tmp_path, portrait, monkeypatch):
    ran = cli("enroll", place, portrait, "--key", key)
    assert ran.code == 0 and f"Made the key {key}" in ran.err
    assert stat.S_IMODE(key.stat().st_mode) == 0o600 or sys.platform == "win32"
    (info,) = cli("info", place, "--json").lines
    assert (info["sealed"], info["people"], info["profiles"]) == (True, 1, [])
    assert "sealed      yes" in cli("info", place).out
    backup = tmp_path / "backup"
    assert cli("copy", place, backup).code == 0
    keygen(other := tmp_path / "other")
    commands = [
        *(["list"], ["erasures"], ["duplicates"], ["export", "portrait"], ["search", portrait]),
        *(
            ["enroll", portrait],
            ["tighten", "portrait", "--suppress", "age"],
            ["rename", "portrait", "a"],
        ),
        *(["merge", "a", "b"], ["reenroll", tmp_path / "new", portrait], ["forget", "a"]),
        ["copy", tmp_path / "strong", "--privacy", "strong"],
        ["copy", tmp_path / "resealed", "--new-key", other],
    ]
    for command, *words in commands:
        cli(command, place, *words).refused("sealed", "--key", "ASPECD_FR_KEY")
        cli(command, place, *words, "--key", other).refused("another key")
    cli("restore", backup, place).refused("sealed", "--key")
    assert {path.name for path in tmp_path.iterdir() if path.is_file()} == {"backup", "other"}
    assert cli("rename", place, "portrait", "a", "--key", key).code == 0
    monkeypatch.setenv("ASPECD_FR_KEY", str(key))
    assert cli("search", backup, portrait, "--json").lines[0]["person"] == "portrait"
    assert cli("restore", backup, place).code == cli("forget", place, "portrait").code == 0


def test_a_key_is_made_only_for_a_new_gallery_that_names_it(tmp_path, key, portrait, monkeypatch):
    gallery = tmp_path / "g"
    cli("enroll", gallery, portrait, "--key", key, "--suppress", "gendre").refused("gendre")
    cli("enroll", gallery, portrait, "--key", gallery).refused("two files")
    cli("enroll", gallery, portrait, "--key", "ab" * 32).refused("a key itself")
    monkeypatch.setenv("ASPECD_FR_KEY", str(key))
    cli("enroll", gallery, portrait).refused("key file cannot be read")
    assert not key.exists() and not gallery.exists()
    assert cli("enroll", gallery, portrait, "--key", key).code == 0
    key.unlink()
    cli("enroll", gallery, portrait, "--key", key).refused("key file cannot be read")
    assert not key.exists()


def test_a_gallery_is_sealed_and_its_key_changed_without_photos(place, key, tmp_path, monkeypatch):
    monkeypatch.setattr("aspecd_fr.search.index.EXACT_UP_TO", 0)
    plain, last, other = tmp_path / "plain", tmp_path / "last", key.with_name("other")
    with Gallery(plain) as gallery:
        gallery.enroll_templates(names(12), RAW)
        gallery.copy_to(tmp_path / "from before")
        gallery.forget("p11")
        before, receipt = gallery.search_templates(RAW), gallery.receipt("p11").receipt
        assert "--new-key" in gallery.info()["seal_with"] in gallery.protection()
    cli("search", plain, "a.jpg", "--key", other).refused("key")
    assert cli("copy", plain, place, "--new-key", key).code == 0
    assert cli("copy", place, last, "--key", key, "--new-key", other).code == 0
    cli("list", last, "--key", key).refused("another key")
    cli("restore", place, plain, "--key", key).refused("made without one")
    with Gallery(last, key=other) as gallery:
        assert gallery.search_templates(RAW) == before and gallery.info()["seal_with"] is None
        assert gallery.receipt("p11").receipt == receipt
        statuses = [result.status for result in gallery.enroll_templates(names(12), RAW)]
        assert statuses == ["unchanged"] * 11 + ["skipped"]
        assert gallery.restore(tmp_path / "from before").erased == 1 and gallery.info()["sealed"]
    assert b"forgotten" not in last.read_bytes()


def test_a_lost_sealed_gallery_comes_back_sealed(place, new_place, key, tmp_path):
    with Gallery(place, key=key) as gallery:
        gallery.enroll_templates(names(3, "person-"), RAW[:3])
        cli("copy", place, tmp_path / "backup")
        gallery.forget("person-0")
    fresh = new_place()
    assert aspecd_fr.restore(tmp_path / "backup", fresh, place, key=key).people == 2
    assert b"person-" not in files_of(fresh)


def test_its_exported_log_is_sealed_too(tmp_path, key):
    log, fresh = tmp_path / "log", tmp_path / "fresh"
    with Gallery(tmp_path / "plain") as plain:
        plain.enroll_templates(names(3), RAW[:3])
        plain.copy_to(tmp_path / "g", new_key=key)
    with Gallery(tmp_path / "g", key=key) as gallery:
        gallery.tighten("p1", "age")
        gallery.forget("p0")
        for _ in range(2):
            gallery.export_erasures(log)
        receipt = gallery.receipt("p0").receipt
    sealed = base64.b64decode(json.loads(log.read_text())["sealed"])
    assert not any(word in sealed + log.read_bytes() for word in (receipt.encode(), b"forgotten"))
    cli("restore", tmp_path / "plain", fresh, "--erasures", log).refused("sealed", "--key")
    assert aspecd_fr.restore(tmp_path / "plain", fresh, log, key=key).tightened == 1
    assert cli("info", fresh, "--json").lines[0]["sealed"]


def test_templates_that_an_app_rotated_with_the_key_are_understood(tmp_path, key):
    with Gallery(tmp_path / "g", key=key) as gallery:
        rotated = Protector(key=key)(RAW)
        gallery.enroll_templates(names(6), rotated[:6])
        gallery.enroll_templates(names(12)[6:], RAW[6:])
        for probes in (again(RAW), Protector()(RAW), rotated, np.array(rotated)):
            assert found(gallery, probes) == names(12)
    (tmp_path / "store.pkl").write_bytes(pickle.dumps(dict(zip(names(12), rotated, strict=True))))
    options = "--templates", tmp_path / "store.pkl", "--key", key, "--json"
    assert [line["person"] for line in cli("search", tmp_path / "g", *options).lines] == names(12)
    assert cli("enroll", tmp_path / "other", *options).code == 0
    assert [line["person"] for line in cli("search", tmp_path / "other", *options).lines] == names(
        12
    )


@pytest.mark.parametrize("named", ["--key", "--old-key"])
def test_reenrolling_keeps_the_key(tmp_path, key, people, named):
    old, new = tmp_path / "old", tmp_path / "new"
    cli("enroll", old, people / "p0", "--person", "p0", "--key", key, "--privacy", "strong")
    assert cli("reenroll", old, new, people, named, key).code == 3  # the others are not enrolled
    (info,) = cli("info", new, "--json").lines
    assert (info["sealed"], info["people"], info["privacy"]) == (True, 1, "strong")
    with Gallery(old, key=key) as source, Gallery(tmp_path / "plain") as plain:  # noqa: SIM117
        with pytest.raises(SecretKeyError, match="must be sealed"):
            plain.reenroll(source, [])


def test_a_copy_without_the_key_notices_damage(tmp_path, key):
    with Gallery(tmp_path / "g", key=key) as gallery:
        gallery.enroll_templates(names(3), RAW[:3])
    with closing(sqlite3.connect(tmp_path / "g")) as connection, connection:
        connection.execute("UPDATE cells SET content = zeroblob(length(content)) WHERE cell = 2")
    cli("copy", tmp_path / "g", tmp_path / "backup").refused("damaged")
    cli("list", tmp_path / "backup", "--key", key).refused("cut short")


@pytest.mark.parametrize("with_key", [False, True])
def test_a_copy_beside_a_busy_writer_is_of_one_moment(place, new_place, key, monkeypatch, with_key):
    from aspecd_fr.gallery import copying

    raw, passes, track = strangers(1100), iter(range(3)), copying.track

    def changing_meanwhile(blocks, *given, **options):
        yield from track(blocks, *given, **options)
        if (number := next(passes, None)) is not None:
            writer.forget(f"p{number}")
            writer.rename(f"p{1030 + number}", f"p{number}")
            writer.enroll_templates(f"late{number}", strangers(1, 9 + number))

    with Gallery(place, key=key) as writer, Gallery(place, key=key if with_key else None) as reader:
        writer.enroll_templates(names(1100), raw, balance=False)
        monkeypatch.setattr(copying, "track", changing_meanwhile)
        backup = new_place()
        assert reader.copy_to(backup) == 1100
        with Gallery(backup, key=key) as copy:
            assert set(copy.people()) == set(writer.people()) and "late2" in copy
            assert copy.erasures() == writer.erasures()
            assert found(copy, raw[[0, 1030]]) == [None, "p0"]

"""Reading stores as apps keep them, and writing the same form and shape back."""

import collections
import datetime
import io
import json
import os
import pickle
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from insightface.app.common import Face
from support import cli, noise, process, strangers

from aspecd_fr import InputError, Protected, Protector, protect_batch, protect_store
from aspecd_fr.readers.app_stores import documents, named_templates, open_store, store_rows
from aspecd_fr.readers.app_stores.pickles import read_pickles

RAW = strangers(3).astype(np.float32)
NAMES = ["ann", "ann", "bö"]
SHAPES = {
    "several a name": lambda v: {"ann": [v[0], v[1]], "bö": [v[2]], "nobody yet": []},
    "a matrix a name": lambda v: {"ann": v[:2], "bö": v[2:]},
    "by photo": lambda v: {"ann": {"a": v[0], "b": v[1]}, "bö": {"a": v[2]}},
    "with files": lambda v: {
        "ann": [["1.jpg", v[0]], [2, v[1]]],
        "bö": {"name": "3.png", "e": v[2]},
    },
    "wrapped": lambda v: {"name": "site", "roster": {"ann": {"embeddings": v[:2]}, "bö": v[2]}},
    "parallel": lambda v: {"ids": [7, 8, 9], "encodings": list(v), "names": NAMES},
    "two lists": lambda v: [v, NAMES],
    "rows": lambda v: [[7, NAMES[n], v[n]] for n in range(3)],
    "records": lambda v: [{"id": n, "Name": NAMES[n], "face": {"vec": v[n]}} for n in range(3)],
    "as get_feat gives them": lambda v: {"ann": [v[0:1], v[1:2]], "bö": [v[2:3]]},
}


def as_json(value):
    return json.dumps(value, default=lambda array: array.tolist())


def saved_array(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def saved_as_npy(value):
    wrapped = np.empty((), object)
    wrapped[()] = value
    return saved_array(wrapped)


FORMS = {
    "pkl": (pickle.dumps, lambda path: pickle.loads(path.read_bytes())),
    "json": (lambda value: as_json(value).encode(), lambda path: json.loads(path.read_bytes())),
    "npy": (saved_as_npy, lambda path: np.load(path, allow_pickle=True).item()),
}


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
    elif isinstance(expected, np.ndarray):
        assert found.dtype == expected.dtype
        assert_same(found.tolist(), expected.tolist())
    elif isinstance(expected, list | tuple | collections.deque):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    else:
        assert abs(found - expected) < 1e-3 if isinstance(expected, float) else found == expected


@pytest.fixture(scope="module")
def protected():
    return np.asarray(Protector()(RAW))


@pytest.fixture(autouse=True)
def _small_protector_files(monkeypatch):
    monkeypatch.setattr("aspecd_fr.protection.module_file.to_bytes", lambda _: b"modules")


def migrated(folder, suffix, content):
    old, new = folder / f"old.{suffix}", folder / f"new.{suffix}"
    old.write_bytes(content)
    result = protect_store(Protector(), old, new)
    assert old.read_bytes() == content
    return new, result


@pytest.mark.parametrize("suffix", FORMS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_store_keeps_its_form_and_shape(tmp_path, protected, shape, suffix):
    dump, load = FORMS[suffix]
    new, result = migrated(tmp_path, suffix, dump(SHAPES[shape](RAW)))
    (tmp_path / "expected").write_bytes(dump(SHAPES[shape](protected)))
    assert_same(load(new), load(tmp_path / "expected"))
    assert result == 3 and len(result.leftovers) == (shape == "with files")
    names, rows, _ = named_templates(new, 512)
    assert names == NAMES and isinstance(rows, Protected)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_shapes_in_memory(protected, shape):
    raw = SHAPES[shape](RAW.copy())
    new, result = protect_batch(Protector(), raw)
    assert_same(pickle.loads(pickle.dumps(new)), SHAPES[shape](protected))
    assert_same(raw, SHAPES[shape](RAW))
    Protector().check(new)
    assert result == 3


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        lambda v: {"embeddings": v.astype("f2"), "names": np.array(NAMES)},
        lambda v: {"arr_0": np.asfortranarray(v, "f8"), "labels": np.array(NAMES, object)},
        lambda v: {"ann": v[:2], "bö": v[2]},
    ],
)
def test_an_npz_file(tmp_path, protected, save, arrays):
    save(file := io.BytesIO(), **arrays(RAW))
    new, _ = migrated(tmp_path, "npz", file.getvalue())
    with np.load(new, allow_pickle=True) as stored:
        assert_same(dict(stored), arrays(protected))
    assert named_templates(new, 512)[0] == NAMES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(tmp_path, protected, encoding):
    records = SHAPES["records"]
    lines = [json.dumps(json.loads(as_json(own)), ensure_ascii=False) for own in records(RAW)]
    new, _ = migrated(tmp_path, "jsonl", "\r\n".join([*lines, "", ""]).encode(encoding))
    found = [json.loads(line) for line in new.read_text(encoding).splitlines()]
    assert_same(found, json.loads(as_json(records(protected))))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_all_else_in_a_pickle_is_kept_and_so_are_appended_ones(tmp_path, protected, protocol):
    def objects(v):
        now = datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
        other = [now, now.date(), uuid.UUID(int=5), Path("a"), {1}, b"", b"\xff", np.str_("")]
        other += [np.datetime64("2026-01-02"), np.arange(6, dtype="i2").reshape(2, 3).T]
        return [
            collections.defaultdict(list, {np.str_("ann"): collections.deque([v[0]], 5)}),
            collections.OrderedDict(b=(tuple(v[1].tolist()), list(v[2].tolist())), other=other),
        ]

    content = b"".join(pickle.dumps(own, protocol) for own in objects(RAW))
    with migrated(tmp_path, "pkl" if protocol < 2 else "dat", content)[0].open("rb") as file:
        found = [pickle.load(file), pickle.load(file)]
    assert_same(found, objects(protected))
    assert found[0]["ann"].maxlen == 5 and found[0]["new"] == []


@pytest.mark.parametrize("protocol", [0, 4])
def test_faces_lose_their_gender_and_age(tmp_path, protected, protocol):
    fields = {"bbox": np.ones(4), "kps": np.ones((5, 2)), "gender": np.int64(1), "age": 31}
    store = {"ann": [Face(embedding=RAW[0], **fields), Face(**fields)]}
    store["bö"] = [dict(Face(embedding=RAW[2], **fields))]
    new, result = migrated(tmp_path, "pkl", pickle.dumps(store, protocol))
    for found in (pickle.loads(new.read_bytes()), protect_batch(Protector(), store)[0]):
        (face, unembedded), (record,) = found.values()
        assert type(face) is Face and np.allclose(face.normed_embedding, protected[0], atol=1e-5)
        assert {face.gender, face.sex, face.age, unembedded.age, record["gender"]} == {None}
        assert list(face.bbox) == [1] * 4
    assert result.removed == ("age", "gender") and store["ann"][0].age == 31
    assert [(own.kind, own.count) for own in result.leftovers] == [("facial landmarks", 3)]


def test_what_else_looks_like_a_face_or_an_attribute_is_named(tmp_path):
    telling = {
        "Gender": "f",
        "birthDate": "1990-01-01",
        "crop": np.zeros((112, 112, 3), np.uint8),
        "file": "staff/ann.JPG",
        "dlib": noise(1, length=128)[0],
        "packed": RAW[0].tobytes(),
        "as_text": as_json(RAW[0]),
        "embedding_norm": 23.1,
    }
    harmless = {"manager": "x", "page": 3, "visits": list(range(300)), "note": "word " * 99}
    records = [{"name": "Age", "embedding": row} | telling | harmless for row in RAW]
    (tmp_path / "old.pkl").write_bytes(pickle.dumps(records))
    out = cli("protect", tmp_path / "old.pkl", tmp_path / "new.pkl").out
    assert all(f"[0][{field!r}] and 2 more" in out for field in telling)
    assert not any(repr(field) in out for field in ["name", *harmless])


def test_a_column_beside_exactly_512_templates_is_no_template():
    store = {"embeddings": strangers(512), "ids": list(range(512)), "seen": [1.7e9] * 512}
    new, result = protect_batch(Protector(), store)
    assert result == 512 and (new["ids"], new["seen"]) == (store["ids"], store["seen"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pkl", pickle.dumps({"ann": RAW[0], "bo": 0 * RAW[0]}), "at ['bo'] is all zeros"),
        ("a.json", as_json({"a": [RAW[0], [None, *RAW[1, 1:]]]}), "at ['a'][1] is not finite"),
        ("a.json", as_json({"a": [10**400, *RAW[1, 1:].tolist()]}), "at ['a'] is not finite"),
        ("a.pkl", pickle.dumps({"ann": noise(1)[0]}), "at ['ann'] is not a template"),
        ("a.pkl", pickle.dumps({"ann": RAW[0, :128]}), "128 values long"),
        ("a.pkl", pickle.dumps({"ann": RAW[0].tobytes()}), "as bytes"),
        ("a.pkl", pickle.dumps({"ann": RAW[0]})[:-9], "not a whole pickle"),
        ("a.pkl", pickle.dumps(np.zeros(2, [("v", "f4", 512)])), "not supported"),
        ("a.jsonl", '{"a": 1}\n{"a": ', "line 2"),
        ("a.json", "[" * 99 + "]" * 99, "nested more than"),
        ("a.json", "[" * 10**5, "not a whole JSON"),
        ("a.npy", saved_array(RAW) + saved_array(NAMES), "more after its first array"),
        ("a.db", b"SQLite format 3\0", "protect_batch"),
    ],
    ids=range(13),
)
def test_a_bad_store_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    cli("protect", tmp_path / name, tmp_path / "new").refused(cause, name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_new_store_cannot_be_named_for_another_form(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(RAW))
    cli("protect", tmp_path / "a.pkl", tmp_path / "b.npy").refused("is a pickle")


@pytest.mark.parametrize(
    "store",
    [{"embeddings": RAW}, {"E": RAW, "tags": NAMES}, {"known": RAW, "names": NAMES[:2]}, [*RAW]],
)
def test_a_store_without_names_says_so(tmp_path, store):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(store))
    assert np.array_equal(store_rows(tmp_path / "a.pkl", 512), RAW)
    with pytest.raises(InputError, match="does not say whose"):
        named_templates(tmp_path / "a.pkl", 512)


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 10**5)
    np.savez_compressed(tmp_path / "a.npz", np.ones((100, 512)))
    with pytest.raises(InputError, match="read at once"):
        open_store(tmp_path / "a.npz", 512)


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("suffix", ["pkl", "npy"])
def test_no_code_in_a_pickle_is_run(tmp_path, suffix):
    trace = tmp_path / "ran"
    for call in (
        Calls(os.mkdir, (str(trace),)),
        Calls(eval, (f"open({str(trace)!r}, 'w')",)),
        Calls(getattr, (trace, "touch")),
    ):
        (tmp_path / "old").write_bytes(FORMS[suffix][0]({"ann": RAW[0], "x": call}))
        cli("protect", tmp_path / "old", tmp_path / "new").refused("run code")
    assert not trace.exists()


def repeated(container):
    value = container([1])
    for _ in range(40):
        value = container([value, value])
    return pickle.dumps(value)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(Calls(np.ndarray, ((1,), np.dtype(object), b"AAAAAAAA"))),
        pickle.dumps(Calls(np.ones(1).__reduce_ex__(5)[0], (b"AAAAAAAA", np.dtype("O"), 1, "C"))),
        b"\x80\x02cinsightface.app.common\nFace\nN}X\x01\x00\x00\x00xK\x01s\x86b.",
        b"\x80\x02]q\x00h\x00a.",
        b"\x80\x02})" + b"\x85" * 10**6 + b"Ns.",
        b"\x80\x05\x96" + (1 << 40).to_bytes(8, "little") + b".",
        repeated(list),
        repeated(tuple),
    ],
    ids=["pointers", "buffer", "class", "cycle", "deep key", "huge", "lists", "tuples"],
)
def test_a_malformed_pickle_is_refused_at_once(tmp_path, content):
    (tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(InputError, match=r"not a whole pickle|cannot be read"):
        open_store(tmp_path / "a.pkl", 512)


def whole_files():
    store = [
        Face(embedding=np.array([1, -2, 3, -4], "f4"), age=np.int64(3), name=("a", {"b": b"x"}))
    ]
    np.savez(archive := io.BytesIO(), names=np.array(["a"], object), v=store[0].embedding[None])
    pickles = [pickle.dumps(store, protocol) for protocol in (0, 2, 5)]
    text = b'{"names": ["a"], "v": [[1.5, -2, 3, -4]], "x": [{"y": null}]}'
    return [*pickles, saved_as_npy(store), archive.getvalue(), text]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=int(os.environ.get("ASPECD_FR_TEST_FUZZ", 400)))
@given(
    st.sampled_from(whole_files()),
    st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 3), st.binary(max_size=2)), max_size=3),
)
def test_a_damaged_store_is_read_and_written_or_refused(tmp_path, content, edits):
    for place, removed, added in edits:
        at = place % len(content)
        content = content[:at] + added + content[at + removed :]
    (tmp_path / "old").write_bytes(content)
    try:
        file = open_store(tmp_path / "old", 4)
        rows, contents = file.store.rows(), file.store.contents
        file.write([(np.arange(len(rows)), np.tile([1, -1], (len(rows), 2)))], tmp_path / "new")
    except InputError:
        assert edits
        return
    assert contents is None or contents.names is None or len(contents.names.people) == len(rows)
    assert store_rows(tmp_path / "new", 4).tolist() == [[1, -1, 1, -1]] * len(rows)


def test_pickled_embeddings_load_without_this_package(tmp_path):
    protector = Protector()
    new = protector(RAW)
    store = [new[0], new[0] / 2, new.mean(axis=0), np.vstack([np.array(new), new])]
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(store))
    script = "import pickle, sys; sys.modules['aspecd_fr'] = None; pickle.load(open('a.pkl', 'rb'))"
    assert process(sys.executable, "-c", script, cwd=tmp_path).code == 0
    protector.check(tmp_path / "a.pkl")


def test_a_pickle_that_carries_the_mark_is_read():
    (found,) = read_pickles(pickle.dumps(Protected.mark(RAW, "digest", ("age",))))
    assert (found.modules, found.suppress) == ("digest", ("age",))

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aspecd_fr import InputError
from aspecd_fr.names import attributes, person_name, printable
from aspecd_fr.tables import read_table, write_table

CLEAN = "person,photo\n007,a/1.jpg\nNA,a/2.jpg\nZoë,b/3.jpg\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace(",", ";").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("person,photo", " Person , PHOTO ").replace(",a", " , a").encode(),
        CLEAN.replace("\n", "\n\n,\n").encode(),
        ("Staff, by person\n\n" + CLEAN).encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        CLEAN.replace("007", '"007"').encode(),
        unicodedata.normalize("NFD", CLEAN).encode(),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    table = read_table(tmp_path / "t.csv", ["person", "photo"])
    assert table.people() == ["007", "NA", "Zoë"]
    assert table.paths("photo") == [
        tmp_path / "a/1.jpg",
        tmp_path / "a/2.jpg",
        tmp_path / "b/3.jpg",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name,photo\na,b\n", "lacks the column 'person'"),
        ("person,photo,Person\na,b,c\n", "'person' twice"),
        ("person,photo\na,b\n,c\n", "line 3: a person's name is empty"),
        ("person,photo\nSmith, Jo,b\n", "line 2: more cells"),
        ('person,photo\na,"b\nc,d\n', "quote left open"),
        (f"person,photo\n{'x' * 257},b\n", "longer than 256"),
        ("", "lacks the column"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, content, cause):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "t.csv", ["person", "photo"]).people()


def test_one_column_keeps_separators_in_names(tmp_path):
    (tmp_path / "t.csv").write_text('person\nSmith, Jo\n"a;b"\n')
    assert read_table(tmp_path / "t.csv", ["person"]).people() == ["Smith, Jo", "a;b"]


NAMES = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8)


@given(st.lists(NAMES | st.sampled_from(["=1+1", "'=x", "@a", "-2"]), min_size=1, max_size=5))
def test_written_names_come_back_and_are_never_formulas(tmp_path, names):
    write_table(tmp_path / "t.csv", ["person", "photo"], [(name, "x") for name in names])
    assert read_table(tmp_path / "t.csv", ["person", "photo"]).columns["person"] == names
    lines = (tmp_path / "t.csv").read_text(encoding="utf-8").splitlines()
    assert not any(line.lstrip('"').startswith(("=", "+", "-", "@")) for line in lines)


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from([b"person", b"photo", *(bytes([c]) for c in b',;\t"\n\r\0')])
        | st.binary(max_size=4)
    )
)
def test_any_bytes_give_a_whole_table_or_a_refusal(tmp_path, parts):
    (tmp_path / "t.csv").write_bytes(b"".join(parts))
    try:
        table = read_table(tmp_path / "t.csv", ["person"])
    except InputError as error:
        assert "t.csv" in str(error)
    else:
        assert {len(column) for column in table.columns.values()} == {len(table)}


def test_names_and_attributes():
    assert person_name(" Zoe\u0308 ") == "Zoë"
    assert attributes(" Gender; AGE,gender") == ("gender", "age")
    assert attributes("none") == ()
    assert printable("a\x1b[2Jb\u202e") == "a\\x1b[2Jb\\u202e"
    for bad in ("", [], "none,gender"):
        with pytest.raises(InputError):
            attributes(bad)
    with pytest.raises(InputError, match="control character"):
        person_name("a\x1b[2J")

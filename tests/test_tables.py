import unicodedata
import zipfile
from argparse import Namespace
from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aspecd_fr import InputError
from aspecd_fr.cli.inputs import photo_entries
from aspecd_fr.names import attributes, folded, person_name, printable
from aspecd_fr.readers.tables import read_table, write_table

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
        ('person,photo,note\na,b,"c\nd,e,f', "line 2: a cell never ends"),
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


def test_invisible_characters_make_no_second_person():
    for spelling in (
        "Zoë\u200b Li",
        "\ufeffZoë Li",
        "Zoë\xa0Li",
        "\u202aZoë Li\u202c",
        "Zo\xade\u200d\u0308 Li \u200e",
        "Zoë L\u200ci\ufe0f",
    ):
        assert person_name(spelling) == "Zoë Li"
    for shaped in ("علی\u200cقلی", "ශ්\u200dරී", "രാമന്\u200d", "山田\u3000太郎", "👨\u200d🎨"):
        assert person_name(shaped + "\u200b") == shaped
    assert person_name("علی\u200c") == "علی"
    with pytest.raises(InputError, match="empty"):
        person_name("\u200b \u3164")


@given(st.text("aeی ارශ\u0dca\u0301\u0308\u200b\u200c\u200d\xa0\u0378\0"))
def test_a_folded_name_folds_to_itself(text):
    assert folded(folded(text)) == folded(text)


def people_in(tmp_path, content, encoding=None):
    (tmp_path / "t.csv").write_bytes(content)
    return read_table(tmp_path / "t.csv", ["person"], encoding).people()


@pytest.mark.parametrize(
    "names",
    [
        "Chloé",
        "Anna Müller",
        "Jürgen Weiß,Seán O\u2019Brien",
        "José Muñoz,João Gonçalves,María Peña",
        "Hélène Lefèvre,François Côté",
        "Søren Kjær,Päivi Väänänen",
    ],
)
def test_western_tables_from_excel_need_no_option(tmp_path, names):
    content = "\n".join(["person", *names.split(",")]).encode("cp1252")
    assert people_in(tmp_path, content) == names.split(",")


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1251", "Иван Петров"),
        ("cp1250", "Łukasz Wałęsa"),
        ("cp1250", "Jiří Dvořák"),
        ("cp1253", "Μαρία Γεωργίου"),
        ("cp932", "山田太郎"),
        ("gbk", "王伟"),
        ("mac_roman", "José Muñoz"),
        ("utf-16-le", "Zoe"),
    ],
)
def test_other_encodings_are_refused_until_they_are_named(tmp_path, encoding, name):
    content = ("person\n" + "John Smith\n" * 300 + name).encode(encoding)
    with pytest.raises(InputError, match="CSV UTF-8") as refusal:
        people_in(tmp_path, content)
    assert refusal.value.code == "unknown_encoding"
    assert people_in(tmp_path, content, encoding)[-1] == name


def test_a_stray_byte_and_a_wrong_encoding_are_named(tmp_path):
    mixed = "person\nZoë\n".encode() + "José\n".encode("cp1252")
    for encoding, cause in ((None, "line 3"), ("utf-8", "line 3"), ("klingon", "no encoding")):
        with pytest.raises(InputError, match=cause):
            people_in(tmp_path, mixed, encoding)


def staff_workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["Read this first"])
    sheet = book.create_sheet("Staff")
    for row in (
        ["Staff list"],
        [],
        ["Person", "Suppress", "Expires", "Face"],
        [7, "age", date(2031, 2, 1), 1.0],
        ["Иван", None, datetime(2031, 2, 1, 9, 30)],
        [20240001234.0],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    sheet.merge_cells("B4:B5")
    sheet["XFD90000"].number_format = "0"
    book.save(path)
    return book


def test_a_workbook_gives_what_its_cells_show(tmp_path):
    book = staff_workbook(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["person"])
    assert table.lines == [4, 5, 6]
    assert table.columns == {
        "person": ["007", "Иван", "20240001234"],
        "suppress": ["age", "age", ""],
        "expires": ["2031-02-01", "2031-02-01T09:30:00", ""],
        "face": ["1", "", ""],
    }
    book.create_sheet("Leavers").append(["person"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="Staff, Leavers"):
        read_table(tmp_path / "t.xlsx", ["person"])


@settings(max_examples=60)
@given(st.data())
def test_a_damaged_workbook_is_read_or_refused(tmp_path, data):
    staff_workbook(tmp_path / "whole.xlsx")
    path = tmp_path / "t.xlsx"
    with zipfile.ZipFile(tmp_path / "whole.xlsx") as whole, zipfile.ZipFile(path, "w") as damaged:
        victim = data.draw(st.sampled_from([n for n in whole.namelist() if n.startswith("xl/w")]))
        for name in whole.namelist():
            part = bytearray(whole.read(name))
            if name == victim:
                part[data.draw(st.integers(0, len(part) - 1))] = data.draw(st.sampled_from(b'9Z<"'))
            damaged.writestr(name, bytes(part))
    try:
        table = read_table(path, ["person"])
    except InputError as error:
        assert "t.xlsx" in str(error)
    else:
        assert {len(column) for column in table.columns.values()} == {len(table)}


def test_workbooks_that_cannot_be_read_say_why(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"has a password, or is not \.xlsx"):
        people_in(tmp_path, b"\xd0\xcf\x11\xe0" + bytes(500))
    staff_workbook(tmp_path / "t.xlsx")
    monkeypatch.setattr("aspecd_fr.readers.tables.workbooks.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more"):
        read_table(tmp_path / "t.xlsx", ["person"])


@pytest.mark.parametrize("cell", ["2", "2.0", "2,00", "2.0E+00"])
def test_a_face_number_as_spreadsheets_write_it(tmp_path, cell):
    (tmp_path / "t.csv").write_text(f"person;photo;face\nA;a.jpg;{cell}\nB;b.jpg;\n")
    entries, _ = photo_entries(Namespace(manifest=tmp_path / "t.csv"))
    assert [entry.face for entry in entries] == [2, None]

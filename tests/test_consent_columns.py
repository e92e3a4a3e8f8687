import pytest
from support import cli, write_csv

from aspecd_fr import InputError
from aspecd_fr.cli.consent_columns import consents
from aspecd_fr.names import attributes
from aspecd_fr.readers.tables import read_table


def check(suppress):
    if unknown := set(attributes(suppress)) - {"gender", "ethnicity", "age", "glasses"}:
        raise InputError(f"no module for {unknown}")


def read(tmp_path, text):
    (tmp_path / "t.csv").write_text(text.replace("/ ", "\n"), encoding="utf-8")
    return consents(read_table(tmp_path / "t.csv", ["person"]), "gender", check)


@pytest.mark.parametrize(
    ("text", "line", "column"),
    [
        ("person,suppress,note/ B,age,/ A,gender,age", 3, "'note'"),
        ("person,suppress,note/ A,gender,glasses", 2, "'note'"),
        ("person,suppress,/ A,gender,age/ B,age,", 2, "column 3"),
        ("person,suppress,/ A,gender,agee", 2, "column 3"),
        ("person,,suppress/ A,age,", 2, "column 2"),
        ("person,consent/ A,age and gender/ B,age", 2, "'consent'"),
        ("person,suppress/ A,age and gender", 2, "'suppress'"),
        ("person,wishes/ A,/ B,Age und Gender", 3, "'wishes'"),
        ("person,Hide/ A,none/ B,ethnicity", 3, "'hide'"),
        ("person,suppress,consent/ B,,yes/ A,,no", 3, "'consent'"),
        ("person,consent/ A,yes/ B,", 3, "'consent'"),
        ("person,consent/ A,yes/ B,pending", 3, "'consent'"),
        ("person,consent/ A,", 2, "'consent'"),
        ("person,consent/ A,ja/ B,nein", 3, "'consent'"),
        ("person,consent/ A,2026-03-01/ B,2026-03-01 withdrawn", 3, "'consent'"),
        ("person,Consent given?/ A,TRUE/ B,FALSE", 3, "'consent given?'"),
        ("person/ A,age/ B,age", 2, "'person'"),
    ],
)
def test_consent_outside_its_column_is_refused_by_line_and_column(tmp_path, text, line, column):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, text)
    assert f"line {line}:" in str(refusal.value) and column in str(refusal.value)


@pytest.mark.parametrize("name", ["supress", "Surpress", "suppression", "to_suppress"])
def test_a_misnamed_suppress_column_is_refused_whatever_it_holds(tmp_path, name):
    with pytest.raises(InputError, match="did you mean 'suppress'"):
        read(tmp_path, f"person,{name}/ A,")


def test_columns_that_only_sound_like_consent_are_named_and_do_no_harm(tmp_path, people):
    header = ["", "person", "photo", "team", "supports", "Zustimmung", "consent", ""]
    rows = [[n, f"p{n}", people / f"p{n}/a.jpg", "Race", "x", "ja", "yes", ""] for n in range(2)]
    manifest = write_csv(tmp_path / "m.csv", header, rows)
    ran = cli("enroll", tmp_path / "g", "--manifest", manifest, "--json")
    assert [line["status"] for line in ran.lines] == ["enrolled"] * 2
    assert "not used: number 1 (no name), 'team', 'supports', 'zustimmung'\n" in ran.err
    write_csv(manifest, header[1:3], [row[1:3] for row in rows])
    assert "not used" not in cli("enroll", tmp_path / "g", "--manifest", manifest).err
    write_csv(manifest, ["first", "second", "label"], [[rows[0][2], rows[1][2], 0]])
    assert "not used: 'label'" in cli("verify", "--pairs", manifest).err


def test_an_ordinary_staff_sheet_works(tmp_path):
    sheet = (
        ",person,first name,department,suppress,notes,age,gender,glasses,expires,source,consent,"
        "consent form,supervisor,opt out/ "
        '0,"Smith, Jo",Jo,Gender Studies,age+gender,hide age,41,X,yes,2031-02-01,hr,Yes,a.pdf,B,/ '
        "1,B,Bo,Age UK,,none,20-29,female,no,,hr,2026-03-01,,,no/ "
        "2,C,Cy,Data protection,none,wears glasses at work,,male,no,,web,y,,B,"
    )
    assert read(tmp_path, sheet) == ["age+gender", "gender", "none"]
    assert read(tmp_path, "person/ Smith, Jo/ Age") == ["gender", "gender"]

import pytest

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
        ("person,wishes/ A,/ B,Sex & race", 3, "'wishes'"),
        ("person,notes/ A,on leave/ B,asked us to hide her age", 3, "'notes'"),
        ("person,notes/ A,Consent withdrawn in May", 2, "'notes'"),
        ("person,Hide/ A,all", 2, "'hide'"),
        ("person,hide_age/ A,no/ B,x", 3, "'hide_age'"),
        ("person,gender,age/ A,no,yes", 2, "'age'"),
        ("person,suppress,consent/ B,,yes/ A,,no", 3, "'consent'"),
        ("person,consent/ A,yes/ B,", 3, "'consent'"),
        ("person,consent/ A,yes/ B,pending", 3, "'consent'"),
        ("person,Agreed to biometrics?/ A,TRUE/ B,FALSE", 3, "'agreed to biometrics?'"),
        ("person,opt-out/ A,no/ B,yes", 3, "'opt-out'"),
        ("person/ A,age/ B,age", 2, "'person'"),
    ],
)
def test_consent_outside_its_column_is_refused_by_line_and_column(tmp_path, text, line, column):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, text)
    assert f"line {line}:" in str(refusal.value) and column in str(refusal.value)


def test_an_ordinary_staff_sheet_works(tmp_path):
    sheet = (
        ",person,first name,department,suppress,notes,age,gender,glasses,expires,source,consent,"
        "consent form,supervisor,opt out/ "
        '0,"Smith, Jo",Age,Gender Studies,age+gender,hide age,41,X,yes,2031-02-01,hr,Yes,a.pdf,B,/ '
        "1,B,Bo,Age UK,,none,20-29,female,no,,hr,2026-03-01,,,no/ "
        "2,C,Cy,Data protection,none,wears glasses at work,,male,no,,web,y,,B,"
    )
    assert read(tmp_path, sheet) == ["age+gender", "gender", "none"]
    assert read(tmp_path, "person/ Smith, Jo/ Age") == ["gender", "gender"]

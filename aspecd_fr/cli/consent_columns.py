"""Reading each row's consent from a table.

Only the column `suppress` says what to remove. So that no request is lost, a table is refused if
`consent` is not a yes, or if another column looks like `suppress` by its name or by its cells.
"""

import difflib
import itertools
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from aspecd_fr.errors import AspecdError, InputError
from aspecd_fr.names import ATTRIBUTES, attributes, label
from aspecd_fr.readers.tables import Table

# Raises an `AspecdError` unless the modules in use can suppress these attributes.
ConsentCheck = Callable[[str | None], object]

_YES = re.compile(r"y|yes|true|1|1\.0|x|✓|✔|ok|given|granted|agreed?|signed|consented|ja|oui|s[ií]")
_NO = re.compile(r"n|no|false|0|0\.0")
_DATE = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}([ t][\d:.+z-]+( [ap]m)?)?")
_MAX_WORDS_CHECKED = 500  # of one column, for attributes that the user has trained


def consents(
    table: Table,
    default: str | None,
    check: ConsentCheck | None,
    used: Iterable[str] = ("person", "expires"),
) -> list[str | None]:
    """Each row's `suppress`, or the default where it is empty. Names the unused columns.

    `used` are the other columns that the caller reads.
    """
    asked = table.columns.get("suppress", [""] * len(table))
    for cell in filter(None, dict.fromkeys(asked)):
        try:
            (check or attributes)(cell)
        except AspecdError as error:
            raise table.error(asked.index(cell), f"in the column 'suppress', {error}") from None
    consent_columns = [name for name, cells in table.columns.items() if _is_consent(name, cells)]
    for name in consent_columns:
        _require_yes(table, name)
    used = {"suppress", *used, *consent_columns}
    for place, name in enumerate(table.header):
        if name not in used or table.header == ["person"]:
            _refuse_if_like_suppress(table, place, asked, check)
    table.report_unused(used)
    return [cell or default for cell in asked]


def _is_consent(name: str, cells: list[str]) -> bool:
    """A column such as `consent given` counts, but not a `consent form` that holds file names."""
    answers = (_YES.fullmatch(cell) or _NO.fullmatch(cell) for cell in map(label, set(cells)))
    return name == "consent" or ("consent" in name and any(answers))


def _require_yes(table: Table, name: str) -> None:
    cells = table.columns[name]
    for cell in dict.fromkeys(cells):
        if not (_YES.fullmatch(label(cell)) or _DATE.fullmatch(label(cell))):
            found = f"says {cell[:60]!r}" if cell else "is empty"
            raise table.error(
                cells.index(cell),
                f"the column '{name}' must say yes, but {found}; "
                "remove the rows of people who have not agreed",
            )


def _refuse_if_like_suppress(
    table: Table, place: int, asked: list[str], check: ConsentCheck | None
) -> None:
    name, cells = table.header[place], table.cells[place]
    if "suppress" in name or difflib.get_close_matches(name, ["suppress"], cutoff=0.8):
        raise InputError(f"{table.path} has a column '{name}'; did you mean 'suppress'?")
    if name == "person":  # in a table of one column, what follows a comma stays in the name
        cells = ["".join(re.split("[,;|]", cell, maxsplit=1)[1:]) for cell in cells]
    follows_suppress = place > 0 and table.header[place - 1] == "suppress"
    known = {*ATTRIBUTES, *(_trained_attributes(cells, check) if check else ())}
    rows = list(zip(cells, asked, strict=True))
    for cell, own in dict.fromkeys(rows):
        words = _words(cell)
        named = [word for word in words if word in known]
        lost = 2 * len(named) > len(words) and not set(named) <= set(_words(own))
        if lost or (cell and follows_suppress and not name):
            row = rows.index((cell, own))
            column = f"the column '{name}'" if name else f"column {place + 1}, which has no name,"
            raise table.error(
                row,
                f"{column} says {table.cells[place][row][:60]!r}; attributes to remove belong in "
                "one cell of the column 'suppress', as in gender+age",
            )


def _trained_attributes(cells: list[str], check: ConsentCheck) -> set[str]:
    """The words of a column that the modules in use can suppress, such as glasses."""
    words = (word for cell in dict.fromkeys(cells) for word in _words(cell) if word != "none")
    trained = set()
    for word in set(itertools.islice(words, _MAX_WORDS_CHECKED)):
        with suppress(AspecdError):
            check(word)
            trained.add(word)
    return trained


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", label(text))

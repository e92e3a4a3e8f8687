"""Each row's consent, from a table in which none may be passed over.

Only the column `suppress` is obeyed. A wish or a refusal anywhere else stops the whole table.
"""

import difflib
import re
from collections.abc import Callable

from aspecd_fr.errors import AspecdError, InputError
from aspecd_fr.names import ATTRIBUTES, attributes, label
from aspecd_fr.readers.tables import Table

ConsentCheck = Callable[[str | None], object]


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(patterns.split())})\b")


_OTHER_WORDS = {"sex": "gender", "race": "ethnicity", "ethnic": "ethnicity"}
_FILLERS = _any_of("and or plus also too only both my his her their the please origin yes no not")
_HIDE = _any_of(r"hid(?:e|den|ing) supp?ress\w* remov\w+ protect\w* mask\w* conceal\w* private")
_YES = _any_of(r"y yes true 1 1\.0 x ok given granted agreed? signed consent(?:ed|s)? ja oui s[ií]")
_NO = _any_of(r"n no not none false 0 0\.0 nein non declined? refused? denied withdrawn? revoked?")
_TICKS = {"yes", "y", "true", "hide", "✓", "✔"}
_DATE = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}\b.*")
_REFUSAL = re.compile(
    r"\b(?:no|not|without|(?:withdr|refus|declin|revok)\w+) consent|\bopt(?:s|ed)? out\b"
    r"|\bconsent (?:not|withdr|refus|declin|revok|denied)|\b(?:not|n't) enrol"
)

_WISH_HEADER = re.compile(r"(?:to )?(?:hide|remove|attributes?)(?: attributes?)?|.*suppress.*")
_CONSENT_HEADER = _any_of(r"consent\w* agree[ds]? permission opt(?:ed)?\W?in gdpr einwilligung")
_PLAIN_CONSENT_HEADER = re.compile(r"(?:\w+ )?consent(?:ed|s| given| status)?|opt(?:ed)? ?in")
_REFUSAL_HEADER = re.compile(r"opt(?:ed)? ?out|.*consent (?:withdr|revok|refus).*|no consent")
_NOT_CONSENT_HEADER = re.compile(r"photo|(?:first|last|sur|given|family) ?name")
_MOST_WORDS_ASKED_ABOUT = 100

_MOVE = "attributes to hide go in one cell of a column named 'suppress', as in gender+age"


def consents(table: Table, default: str | None, check: ConsentCheck) -> list[str | None]:
    """Each row's own consent, or the default where its cell is empty."""
    own = table.columns.get("suppress", [""] * len(table))
    for cell in filter(None, dict.fromkeys(own)):
        try:
            check(cell)
        except AspecdError as error:
            raise table.error(own.index(cell), f"in the column 'suppress', {error}") from None
    for place, name in enumerate(table.header):
        if name != "suppress" and _is_misspelt_suppress(name):
            raise InputError(f"{table.path} seems to have consent in '{name}'; name it 'suppress'")
        if name != "suppress" and any(table.cells[place]):
            _check_column(table, place, own, check)
    return [cell or default for cell in own]


def _check_column(table: Table, place: int, own: list[str], check: ConsentCheck) -> None:
    name, cells = table.header[place], table.cells[place]
    header = " ".join(_words(name))
    if _NOT_CONSENT_HEADER.fullmatch(header):
        return
    if name == "person":  # a table of one column keeps the commas of its lines
        cells = ["".join(re.split("[,;|]", cell, maxsplit=1)[1:]) for cell in cells]
    known = {name: name for name in ATTRIBUTES} | _OTHER_WORDS | _trained_attributes(cells, check)
    fault_of = _rule(header, known, spilt=not name and "suppress" in table.header[:place][-1:])
    for cell, asked in dict.fromkeys(zip(cells, own, strict=True)):
        if fault := fault_of(label(cell), asked):
            row = list(zip(cells, own, strict=True)).index((cell, asked))
            column = f"the column '{name}'" if name else f"column {place + 1}, which has no name,"
            says = f"says {table.cells[place][row][:60]!r}" if cell else "is empty"
            raise table.error(row, f"{column} {says}; {fault}")


def _rule(header: str, known: dict[str, str], spilt: bool) -> Callable[[str, str], str | None]:
    """What is wrong with a cell under this header, given its row's `suppress`."""
    for_wishes = spilt or _WISH_HEADER.fullmatch(header)
    ticked = _wished(header, known)  # as in a column "hide age"
    holds_data = header in known
    for_refusals = _REFUSAL_HEADER.fullmatch(header)
    for_consent = _CONSENT_HEADER.search(header) and not for_refusals
    needs_yes = for_consent and _PLAIN_CONSENT_HEADER.fullmatch(header)

    def fault_of(cell: str, asked: str) -> str | None:
        says_no = bool(_NO.match(cell))
        wished = _wished(cell, known)
        if cell and (cell in _TICKS if holds_data else not says_no):
            wished |= ticked
        if wished - set(attributes(asked) if asked else ()) or (for_wishes and cell and not wished):
            return _MOVE
        says_yes = _YES.fullmatch(cell) or cell in _TICKS or _DATE.fullmatch(cell)
        if (
            _REFUSAL.search(cell)
            or (for_refusals and cell and not says_no)
            or (for_consent and _NO.fullmatch(cell))
            or (needs_yes and not says_yes and not wished)
        ):
            return "take out the rows of people who have not agreed, or correct the cell to 'yes'"
        return None

    return fault_of


def _wished(text: str, known: dict[str, str]) -> set[str]:
    """The attributes of "age and gender" or "asked us to hide her age", not of "Gender Studies"."""
    words = _words(text)
    named = {known[word] for word in words if word in known}
    if named and not _HIDE.search(" ".join(words)):
        return named if all(w in known or _FILLERS.fullmatch(w) for w in words) else set()
    return named


def _trained_attributes(cells: list[str], check: ConsentCheck) -> dict[str, str]:
    """Those of the column's words that the modules in use can suppress, such as glasses."""

    def accepted(word: str) -> bool:
        try:
            check(word)
        except AspecdError:
            return False
        return True

    if accepted("no such attribute"):
        return {}
    distinct = list(dict.fromkeys(cells))[:_MOST_WORDS_ASKED_ABOUT]
    words = {word for cell in distinct for word in _words(label(cell))[:8]} - {"none"}
    return {word: word for word in words if accepted(word)}


def _is_misspelt_suppress(header: str) -> bool:
    return bool(difflib.get_close_matches(header, ["suppress"], cutoff=0.75))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)

"""Manifests, pairs and labels, as spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from aspecd_fr.errors import InputError
from aspecd_fr.files import StrPath, private_file
from aspecd_fr.names import label, person_name, printable
from aspecd_fr.progress import say
from aspecd_fr.readers.tables.text import decoded
from aspecd_fr.readers.tables.workbooks import is_workbook, sheets

MAX_TABLE_BYTES = 2 * 1024**3
MAX_COLUMNS = 1000
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50
# A spreadsheet runs a cell that starts like a formula, so it is written behind an apostrophe.
_FORMULA = re.compile(r"'*[=+\-@]")

_BLANKS = itertools.repeat("")

_Rows = Iterator[tuple[int, list[str]]]  # each with the number of its line


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # "" for a column without a name
    cells: list[list[str]]  # one list for each column
    lines: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        return {name: cells for name, cells in zip(self.header, self.cells, strict=True) if name}

    def error(self, row: int, problem: object) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {problem}")

    def people(self) -> list[str]:
        names: list[str] = []
        try:
            for cell in self.columns["person"]:
                names.append(person_name(cell))
        except InputError as error:
            raise self.error(len(names), error) from None
        return names

    def paths(self, column: str) -> list[Path]:
        """Paths relative to the table, with either kind of slash."""
        cells = self.columns[column]
        if "" in cells:
            raise self.error(cells.index(""), f"the column '{column}' is empty")
        return [self.path.parent / cell.replace("\\", "/") for cell in cells]

    def report_unused(self, used: Container[str]) -> None:
        """Tell the user which columns had no effect, in case one of them was meant to."""
        unused = [
            repr(name) if name else f"number {place} (no name)"
            for place, (name, cells) in enumerate(zip(self.header, self.cells, strict=True), 1)
            if name not in used and (name or any(cells))
        ]
        if unused:
            say(printable(f"{self.path}: these columns were not used: {', '.join(unused)}"))

    def check_rows(self, templates: int) -> None:
        if len(self) != templates:
            raise InputError(
                f"{self.path} has {len(self)} rows, but there are {templates} templates"
            )


def read_table(path: StrPath, required: Sequence[str], encoding: str | None = None) -> Table:
    """Read the table whose header names the `required` columns. Every cell stays text."""
    path = Path(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB")
    content = path.read_bytes()
    try:
        header, rows = (
            _workbook_rows(path, content, required)
            if is_workbook(content)
            else _text_rows(path, decoded(path, content, encoding), required)
        )
        table = _table(path, header, rows)
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}") from None
    for name in required:
        for number, cell in enumerate(table.columns[name]):
            if "\n" in cell:
                raise table.error(
                    number, f"a {name} runs over several lines; is a quote left open?"
                )
    return table


def write_table(path: StrPath, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with private_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(["'" + c if _FORMULA.match(c) else c for c in row] for row in rows)


def _text_rows(path: Path, text: str, required: Sequence[str]) -> tuple[list[str], _Rows]:
    """The header is the first line that has every required column, with any of the delimiters."""
    if "\0" in text[:100]:
        raise InputError(f"{path} is not text; save it as CSV UTF-8", "unknown_encoding")
    lines = io.StringIO(text, newline="")
    seen: list[list[str]] = []
    for above, line in enumerate(itertools.islice(lines, _LINES_ABOVE_HEADER), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            seen.append(header := list(map(label, cells)))
            if set(required) <= set(header):
                # In a table of one column, a comma or a semicolon is part of a name.
                return header, _csv_rows(path, lines, delimiter if header[1:] else "\x1f", above)
    raise _no_header(path, seen, required)


def _csv_rows(path: Path, lines: Iterable[str], delimiter: str, above: int) -> _Rows:
    # The added line is an empty row, unless an open quote has swallowed the rest of the table.
    reader = csv.reader(itertools.chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
    first = after = above + 1
    row: list[str] = []
    for row in reader:
        first, after = after, above + reader.line_num + 1
        yield first, row
    if row:
        raise InputError(f"{path}, line {first}: a cell never ends; is a quote left open?")


def _workbook_rows(path: Path, content: bytes, required: Sequence[str]) -> tuple[list[str], _Rows]:
    """The header and rows of the one sheet that has every required column."""
    seen: list[list[str]] = []
    found: dict[str, tuple[list[str], _Rows]] = {}
    for title, sheet in sheets(path, content).items():
        rows = enumerate(sheet, 1)
        for _, cells in itertools.islice(rows, _LINES_ABOVE_HEADER):
            seen.append(header := list(map(label, cells)))
            if set(required) <= set(header):
                found[title] = header, rows
                break
    if len(found) > 1:
        raise InputError(f"{path} has a table on several sheets ({', '.join(found)}); keep one")
    if not found:
        raise _no_header(path, seen, required)
    return found.popitem()[1]


def _no_header(path: Path, seen: list[list[str]], required: Sequence[str]) -> InputError:
    closest = max([[], *seen], key=lambda names: len(set(required) & set(names)))
    missing = ", ".join(f"'{name}'" for name in required if name not in closest)
    return InputError(
        f"{path} lacks the column {missing}; it needs a header with {', '.join(required)}"
    )


def _table(path: Path, header: list[str], rows: _Rows) -> Table:
    header = header[:MAX_COLUMNS] if not any(header[MAX_COLUMNS:]) else header
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns")
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has the column '{twice[0]}' twice")
    table = Table(path, header, [[] for _ in header])
    for line, row in rows:
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        table.lines.append(line)
        if any(cells[len(header) :]):
            raise table.error(
                -1, "more cells than the header has; name each column, and quote a cell with commas"
            )
        for column, cell in zip(table.cells, itertools.chain(cells, _BLANKS), strict=False):
            column.append(cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell)
    return table

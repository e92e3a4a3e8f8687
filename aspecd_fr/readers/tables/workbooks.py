"""The cells of an Excel workbook, as the text that they show."""

import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from aspecd_fr.errors import InputError

MAX_UNPACKED_BYTES = 1024**3
_EXCEL_ROWS = 1 << 20
_ZIP, _OLD_OR_LOCKED = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)"')


def is_workbook(content: bytes) -> bool:
    return content.startswith((_ZIP, _OLD_OR_LOCKED))


def sheets(path: Path, content: bytes) -> dict[str, Iterator[list[str]]]:
    """The rows of each visible sheet, by its title."""
    import openpyxl

    with _naming_faults(path):
        packed = zipfile.ZipFile(io.BytesIO(content))
        if sum(part.file_size for part in packed.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of 1 GiB; save it as CSV")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return {sheet.title: _rows(path, sheet) for sheet in visible}


def _rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    with _naming_faults(path):
        merged = _merged_downwards(sheet)
        carried: dict[int, tuple[int, str]] = {}  # a column's merged cell: its last line and text
        sheet.reset_dimensions()  # some programs state them wrongly
        for line, cells in enumerate(itertools.islice(sheet.rows, _EXCEL_ROWS), 1):
            row = [_shown(cell) for cell in cells]
            for column, last in merged.get(line, ()):
                carried[column] = last, "".join(row[column : column + 1])
            for column, (last, text) in carried.items():
                if line <= last and any(row):
                    row += [""] * (column + 1 - len(row))
                    row[column] = text
            yield row


def _merged_downwards(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """The column and last line of each merged cell, by its first line."""
    from openpyxl.utils import column_index_from_string

    merged: dict[int, list[tuple[int, int]]] = {}
    with sheet._get_source() as source:  # openpyxl's streaming reader omits merged cells
        for letters, first, last in _MERGED.findall(source.read()):
            column = column_index_from_string(letters.decode()) - 1
            merged.setdefault(int(first), []).append((column, int(last)))
    return merged


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0  # as in 007
        return str(int(value)).zfill(digits)
    return "" if value is None else str(value)


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception:  # openpyxl passes on whatever its parsers raise
        raise InputError(
            f"{path} is damaged, has a password, or is not .xlsx; save it as .xlsx or CSV UTF-8"
        ) from None

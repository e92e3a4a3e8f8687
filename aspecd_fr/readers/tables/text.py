"""A table's bytes as text. A wrong guess would garble names, so a doubt is a refusal."""

import codecs
import itertools
import re
from pathlib import Path

from aspecd_fr.errors import InputError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# What spreadsheets save in, around the world.
_CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1259), 850, 874, 932, 949)]
_CODE_PAGES += ["gb18030", "big5", "mac_roman"]
_ACCENTED_WORD = re.compile(rb"\b[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*|[\x80-\xff]+")
# These have the same byte in the Latin code pages, and seldom stand side by side.
_COMMON = "áâäçéëíîóôöúüßÁÂÄÇÉËÍÎÓÔÖÚÜ€°\xa0\u2013\u2019“”".encode("cp1252")
_DOUBTFUL = re.compile(rb"[^\0-\x7f%b]|[\x80-\xff]{2}" % _COMMON)
_SYMBOL_IN_A_WORD = re.compile(
    rb"\S[\x82-\x89\x98\xa1-\xa8\xac\xaf\xb1-\xb3\xb8\xb9\xbc-\xbf][A-Za-z]"
)


def decoded(path: Path, content: bytes, encoding: str | None) -> str:
    marked = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    try:
        text = content.decode(marked or encoding or "utf-8")
    except LookupError:
        raise InputError(f"there is no encoding called {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        if marked or encoding:
            raise InputError(f"{path}, line {line}: this is not {marked or encoding}") from None
        text = _western(f"{path}, line {line}", content)
    if "\0" in text[:100]:
        raise InputError(f"{path} is not text; save it as CSV UTF-8", "unknown_encoding")
    return text.removeprefix("\ufeff")


def _western(where: str, content: bytes) -> str:
    """As Windows-1252, unless the words that are not ASCII look like something else."""
    import chardet

    found = (word[0] for word in _ACCENTED_WORD.finditer(content))
    words = b" ".join(dict.fromkeys(itertools.islice(found, 10_000))) + b" "
    likely = "cp1252"
    if _DOUBTFUL.search(words):
        likely = chardet.detect(words, include_encodings=_CODE_PAGES)["encoding"] or "ascii"
    text = content.decode("cp1252", "replace")
    mixed = not words.decode("utf-8", "ignore").isascii()  # a UTF-8 table with stray bytes
    agreed = words.decode(likely, "replace") == words.decode("cp1252", "replace")
    if agreed and not (mixed or "\ufffd" in text or _SYMBOL_IN_A_WORD.search(words)):
        return text
    raise InputError(
        f"{where}: this is not UTF-8, so names could be garbled; save the table as CSV UTF-8",
        "unknown_encoding",
    )

"""A table's bytes as text."""

from pathlib import Path

from aspecd_fr.errors import InputError

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "ascii"]
_CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1257), 874, 932, 949)]
_CODE_PAGES += ["gb18030", "big5", "mac_roman"]
_NEARLY_AS_LIKELY = 0.85


def decoded(path: Path, content: bytes, encoding: str | None) -> str:
    encoding = encoding or _detected(path, content)
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"there is no encoding called {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not {encoding}") from None


def _detected(path: Path, content: bytes) -> str:
    """Unicode or Windows-1252. A few names are too little to tell the other code pages apart."""
    from chardet import detect_all

    sample = b"\n".join(line for line in content.splitlines() if not line.isascii())
    known = _UNICODE + _CODE_PAGES
    guesses = detect_all(sample, ignore_threshold=True, include_encodings=known, compat_names=False)
    for guess in guesses:
        if (name := guess["encoding"]) in _UNICODE:
            return str(name)
        likely = name and guess["confidence"] >= _NEARLY_AS_LIKELY * guesses[0]["confidence"]
        if likely and sample.decode(str(name), "replace") == sample.decode("cp1252", "replace"):
            return "cp1252"
    problem = f"{path} is not UTF-8, so names could be garbled; save it as CSV UTF-8"
    raise InputError(problem, "unknown_encoding")

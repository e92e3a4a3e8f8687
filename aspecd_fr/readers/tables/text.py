"""A table's bytes as text."""

from pathlib import Path

from aspecd_fr.errors import InputError

_ACCEPTED = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "ascii", "cp1252"]
# A few names are too little to tell these apart, so a table that looks like one is refused.
_REFUSED = ["cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp932", "cp949"]
_REFUSED += ["gb18030", "big5", "mac_roman"]
_NEARLY_AS_LIKELY = 0.75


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
    from chardet import detect_all

    sample = b"\n".join(line for line in content.splitlines() if not line.isascii())
    guesses = detect_all(
        sample, ignore_threshold=True, include_encodings=_ACCEPTED + _REFUSED, compat_names=False
    )
    least = _NEARLY_AS_LIKELY * guesses[0]["confidence"]
    for guess in guesses:
        if guess["encoding"] in _ACCEPTED and guess["confidence"] >= least:
            return str(guess["encoding"])
    problem = f"{path} is not UTF-8, so names could be garbled; save it as CSV UTF-8"
    raise InputError(problem, "unknown_encoding")

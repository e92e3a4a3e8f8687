"""The files that are read whole: pickle, JSON, JSON lines, `.npz`, and a `.npy` of objects."""

import io
import json
import pickle
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.readers.app_stores.pickles import read_pickles
from aspecd_fr.templates import Array

MAX_BYTES = 4 * 1024**3
_SPACE = re.compile(r"\s*")

Writer = Callable[[Any, IO[bytes]], None]  # writes other contents in the form that was read


def read_pickle(path: Path) -> tuple[Any, Writer]:
    content = _read(path)
    documents = read_pickles(content)
    protocol = content[1] if content.startswith(pickle.PROTO) else 2

    def write(root: Any, file: IO[bytes]) -> None:
        for document in root if len(documents) != 1 else [root]:
            try:
                pickle.dump(document, file, protocol)
            except pickle.PicklingError:  # one of the reader's stand-ins
                raise InputError(f"{path} holds a function, where a store has data") from None

    return documents if len(documents) != 1 else documents[0], write


def read_json(path: Path) -> tuple[Any, Writer]:
    """One value, or one a line."""
    content, decoder, documents = _read(path), json.JSONDecoder(), []
    encoding, only_ascii = json.detect_encoding(content), content.isascii()
    text, end = content.decode(encoding).rstrip(), 0
    while end < len(text):
        document, end = decoder.raw_decode(text, _SPACE.match(text, end).end())  # type: ignore[union-attr]
        documents.append(document)

    def write(root: Any, file: IO[bytes]) -> None:
        # Half of a surrogate pair cannot be encoded, and goes back to being an escape.
        lines = io.TextIOWrapper(file, encoding, "backslashreplace", newline="\n")
        for document in root if len(documents) != 1 else [root]:
            lines.write(f"{json.dumps(document, ensure_ascii=only_ascii)}\n")
        lines.detach()

    return documents if len(documents) != 1 else documents[0], write


def read_npz(path: Path) -> tuple[Any, Writer]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        _check_size(sum(member.file_size for member in members))
        if not all(member.filename.endswith(".npy") for member in members):
            raise InputError("it is a zip archive, but not of NumPy arrays")
        arrays = {member.filename[:-4]: _array(archive.read(member)) for member in members}
    compression = members[0].compress_type if members else zipfile.ZIP_STORED
    return arrays, partial(_write_npz, compression=compression)


def read_npy(path: Path) -> tuple[Any, Writer]:
    return _array(_read(path)), _write_array


def _array(content: bytes) -> Array:
    """`np.load`, but objects go through the reader that runs no code."""
    file = io.BytesIO(content)
    first = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = header(file)
    if dtype.kind == "V":
        raise InputError("it holds a structured array; save each of its fields as an array")
    if dtype.hasobject:
        (array,) = read_pickles(file.read())
        return np.asarray(array)
    values = (
        np.frombuffer(content, dtype, offset=file.tell()) if dtype.itemsize else np.empty(0, dtype)
    )
    return values.reshape(shape, order="F" if is_fortran else "C")


def _write_array(array: Array, file: IO[bytes]) -> None:
    np.lib.format.write_array(file, array)


def _write_npz(arrays: dict[str, Array], file: IO[bytes], compression: int) -> None:
    """`np.savez` cannot take every name, such as "file"."""
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(array, member)


def _read(path: Path) -> bytes:
    _check_size(path.stat().st_size)
    return path.read_bytes()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"it holds more than the {MAX_BYTES >> 30} GiB that are read at once; save its "
            "templates as one matrix in a .npy file, which may be of any size"
        )

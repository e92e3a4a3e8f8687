"""The files that `search --draw` writes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from aspecd_fr.errors import InputError, PhotoError
from aspecd_fr.faces.drawing import draw
from aspecd_fr.files import private_file
from aspecd_fr.gallery.results import Match

_COMMENT = b"aspecd-fr search --draw"  # only a file that has it may be written over
_LONGEST_JPEG_SIDE = 65_500


def drawing_paths(photos: Sequence[Path], folder: Path) -> list[Path]:
    """A JPEG path in `folder` for each photo. Subfolders are kept, since file names can repeat."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but --draw takes a folder")
    sources = [Path(os.path.abspath(photo)).parts for photo in photos]  # noqa: PTH100
    shared = len(os.path.commonprefix([parts[:-1] for parts in sources]))  # noqa: RUF071
    targets: dict[Path, tuple[str, ...]] = {}
    paths = []
    for parts in sources:
        path = folder.joinpath(*(part.strip(":\\/") for part in parts[shared:]))  # a drive, too
        if path.suffix.lower() not in (".jpg", ".jpeg"):
            path = path.with_name(f"{path.name}.jpg")
        if targets.setdefault(path, parts) != parts or (path.exists() and not _is_drawing(path)):
            raise InputError(f"drawing would write over {path}; name another folder for --draw")
        paths.append(path)
    return paths


def save_drawing(photo: Path, matches: list[Match], path: Path) -> None:
    with suppress(PhotoError):  # the search has already reported the photo as unreadable
        image = Image.fromarray(draw(photo, matches)[..., ::-1])
        image.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
        with private_file(path) as draft:
            image.save(draft, "JPEG", quality=90, comment=_COMMENT)


def _is_drawing(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _COMMENT in file.read(200)
    return False

"""Finding the photos in folders, and whom each is filed under."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aspecd_fr.errors import InputError
from aspecd_fr.faces.photo_files import refuse_encoded_photo
from aspecd_fr.files import StrPath
from aspecd_fr.names import printable
from aspecd_fr.progress import say

# What operating systems and file servers put in a folder. The recycle bins and snapshots hold the
# photos of people who were deleted.
_SYSTEM_ENTRY = re.compile(
    r"(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|lost\+found|system volume information"
    r"|[#@$]recycle([. ]?bin)?|recycle[rd]|recycle bin|trashbox|network trash folder"
    r"|[#@~]snapshots?|@recently-snapshot|@gmt-[\d.-]+|dfsrprivate|temporary items"
    r"|@eadir|@__thumb|@transcode|@sharebin|@tmp",
    re.IGNORECASE,
)
# Anything else is tried as a photo, since extensions can be wrong or missing.
_NOT_PHOTOS = {".csv", ".tsv", ".txt", ".md", ".json", ".xml", ".xmp", ".aae", ".npy", ".gallery"}


def filed_photos(
    paths: Iterable[StrPath],
    person: str | None = None,
    show_strangers: Callable[[list[list[Path]]], bool] = lambda _: False,
) -> list[tuple[str, Path]]:
    """Each photo with the name of its person, which is `person` if that is given.

    Otherwise a folder's subfolders are people, and a loose photo is named after its file. People's
    folders can also be listed side by side, as a shell does for `photos/*`. Folders of loose photos
    look just the same, so `show_strangers` is asked whether their photos are of different people.
    """
    given = [Path(path) for path in paths]
    for path in given:
        refuse_encoded_photo(path)
        if not path.suffix and not path.exists():
            raise InputError(f"there is no folder {path}")
    if len(given) > 1:
        given = _without_system_entries(given)
    parents_of_people = {
        parent
        for parent, folders in _photo_folders_side_by_side(given).items()
        if person or not show_strangers(folders)
    }
    filed: list[tuple[str, Path]] = []
    for path in given:
        if path.parent in parents_of_people:
            filed += _filed_in(path.parent, [path])
        elif not path.is_dir():
            filed.append((path.stem, path))
        elif found := _filed_in(path, _entries(path)):
            filed += found
        else:
            raise InputError(f"there are no photos in {path}")
    if not filed:
        raise InputError("there are no photos among the files and folders that were given")
    return [(person or name, photo) for name, photo in filed]


def _without_system_entries(given: list[Path]) -> list[Path]:
    """A shell expands `share/*` to a recycle bin too, and `share/*/*` to what is in it."""
    shared = set.intersection(*(set(path.parent.parts) for path in given))
    kept, ignored = list[Path](), list[Path]()
    for path in given:
        system = any(map(_SYSTEM_ENTRY.fullmatch, set(path.parts) - shared))
        (ignored if system else kept).append(path)
    if ignored:
        say(printable(f"Ignoring system files, recycle bins and snapshots, such as {ignored[0]}"))
    return kept


def _photo_folders_side_by_side(given: list[Path]) -> dict[Path, list[list[Path]]]:
    """The photos of each folder that holds only photos and has a sibling, by the parent."""
    folders = [
        path for path in dict.fromkeys(given) if path.is_dir() and path.name not in ("", "..")
    ]
    siblings = Counter(folder.parent for folder in folders)
    found = defaultdict(list)
    for folder in folders:
        if siblings[folder.parent] > 1:
            with suppress(OSError):
                photos = [own for own in _entries(folder) if own.suffix.lower() not in _NOT_PHOTOS]
                if photos and not any(photo.is_dir() for photo in photos):
                    found[folder.parent].append(photos)
    return found


def _filed_in(folder: Path, entries: list[Path]) -> list[tuple[str, Path]]:
    return [
        (entry.name if entry.is_dir() else entry.stem, photo)
        for entry in entries
        for photo in _walk(entry, {folder.resolve()})
    ]


def _entries(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if not _SYSTEM_ENTRY.fullmatch(path.name))


def _walk(start: Path, seen: set[Path]) -> Iterator[Path]:
    pending = [start]
    while pending:
        path = pending.pop()
        if not path.is_dir():
            dead_link = path.is_symlink() and not path.exists() and not path.suffix
            if path.suffix.lower() not in _NOT_PHOTOS and not dead_link:
                yield path
            continue
        real = path.resolve()
        # A link to a folder above would file other people's photos under this person.
        if not any(folder.is_relative_to(real) for folder in seen):
            seen.add(real)
            try:
                pending += reversed(_entries(path))
            except OSError:
                yield path  # reported like any other unreadable photo

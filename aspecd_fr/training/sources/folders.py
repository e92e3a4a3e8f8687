"""A folder of faces as training data, with labels from its `labels.csv` if it has one."""

from collections.abc import Sequence
from pathlib import Path

from aspecd_fr.errors import InputError
from aspecd_fr.faces.folders import filed_photos
from aspecd_fr.files import StrPath, expand_user
from aspecd_fr.names import ATTRIBUTES, folded
from aspecd_fr.progress import say
from aspecd_fr.readers.tables import read_table
from aspecd_fr.training.labels import label_cells
from aspecd_fr.training.sources.source import Sample, Source, age_class, class_of

LABELS = "labels.csv"
MOST_PHOTOS = 30_000  # more would add hours of embedding, and little to a population's fit


def open_folders(
    folders: Sequence[StrPath], attributes: Sequence[str], encoding: str | None
) -> list[Source]:
    """A source for each folder, labelled with the usual attributes and with `attributes`."""
    paths = [expand_user(folder) for folder in folders]
    for number, path in enumerate(paths):
        if not path.is_dir():
            raise InputError(f"there is no folder {path}")
        for earlier in paths[:number]:
            one, other = path.resolve(), earlier.resolve()
            if one.is_relative_to(other) or other.is_relative_to(one):
                raise InputError(f"{earlier} and {path} hold the same photos; name each only once")
    columns = list(dict.fromkeys([*ATTRIBUTES, *attributes]))
    sources = [_source(path, f"folder {n}", columns, encoding) for n, path in enumerate(paths, 1)]
    for name in columns[len(ATTRIBUTES) :]:
        if not any(sample.labels[name] for source in sources for sample in source.samples):
            raise InputError(
                f"no photo is labelled with {name!r}; check its spelling, or give a folder whose "
                f"{LABELS} has that column"
            )
    return sources


def _source(folder: Path, population: str, columns: list[str], encoding: str | None) -> Source:
    filed = filed_photos([folder])
    labels = _labels(folder, filed, columns, encoding)
    samples = [
        Sample(photo, population, dict.fromkeys(columns, "") | own)
        for (_, photo), own in zip(filed, labels, strict=True)
    ]
    if len(samples) > MOST_PHOTOS:
        say(f"Using {MOST_PHOTOS:,} of the {len(samples):,} photos in {folder}, evenly spaced")
        samples = [samples[place * len(samples) // MOST_PHOTOS] for place in range(MOST_PHOTOS)]
    blank = [name for name in ATTRIBUTES if not all(sample.labels[name] for sample in samples)]
    how = f"model-labelled for {', '.join(blank)}" if blank else "with its own labels"
    how += " where it has no labels" * bool(blank and any(labels))
    credit = f"The folder {folder.resolve().name}, {how}."
    return Source(str(folder), len(samples), samples, credit, unlabelled=bool(blank))


def _labels(
    folder: Path, filed: list[tuple[str, Path]], columns: list[str], encoding: str | None
) -> list[dict[str, str]]:
    """Each photo's labels. The table has a row for a photo, or for a person's subfolder."""
    path = folder / LABELS
    if not path.is_file():
        return [{} for _ in filed]
    try:
        table = read_table(path, ["photo"], encoding)
    except InputError as error:
        try:
            table = read_table(path, ["person"], encoding)
        except InputError:
            raise error from None
    if "photo" in table.columns:
        listed = [folded(str(photo.absolute())) for photo in table.paths("photo")]
        present = [folded(str(photo.absolute())) for _, photo in filed]
    else:
        listed, present = table.people(), [folded(person) for person, _ in filed]
    given = {name: cells for name in columns if (cells := label_cells(table, name))}
    if not given:
        raise InputError(f"{path} has none of the columns {', '.join(columns)}")
    if set(listed).isdisjoint(present):
        raise InputError(f"{path} names none of the photos or people in {folder}")
    labels: dict[str, dict[str, str]] = {}
    for row, key in enumerate(listed):
        try:
            own = {name: class_of(name, cells[row]) for name, cells in given.items()}
        except InputError as error:
            raise table.error(row, error) from None
        own["age"] = age_class(own.get("age", ""))
        if labels.setdefault(key, own) != own:
            raise table.error(row, "an earlier line gives other labels for the same face")
    return [labels.get(key, {}) for key in present]

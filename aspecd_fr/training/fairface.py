"""FairFace as training data: from its parquet files on Hugging Face, or its original layout."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from aspecd_fr.batching import batches
from aspecd_fr.errors import InputError, require_extra
from aspecd_fr.faces.engine import Engine, Job
from aspecd_fr.files import home, private_file
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.names import label
from aspecd_fr.numeric.people import guess_people
from aspecd_fr.progress import say, track
from aspecd_fr.readers.tables import read_table
from aspecd_fr.templates import Matrix, unit
from aspecd_fr.training.spoiling import dealt, spoilt_job, with_spoilt

REPOSITORY = "HuggingFaceM4/FairFace"
CREDIT = "FairFace (Kärkkäinen and Joo, 2021), CC BY 4.0, with its makers' labels."

_CONFIGURATIONS = ("1.25", "0.25")  # the margin around the face; the wider one aligns better
_PHOTOS_A_CHECKPOINT = 1000
# The data set's class names in its order, each with ours.
_CLASSES = {
    "gender": {"male": "male", "female": "female"},
    "race": {
        "east asian": "asian",
        "indian": "indian",
        "black": "black",
        "white": "white",
        "middle eastern": "middle eastern",
        "latino hispanic": "latino",
        "southeast asian": "southeast asian",
    },
    "age": {
        "0-2": "babies",
        "3-9": "children",
        "10-19": "children",
        "20-29": "under 30",
        "30-39": "30-49",
        "40-49": "30-49",
        "50-59": "50+",
        "60-69": "50+",
        "more than 70": "50+",
    },
}
# The young differ too much to be a stretch of adults, so each is a population of its own.
YOUNG = "babies", "children"
_SPOILT_A_CHECKPOINT = 6  # kinds
# Spreadsheets have turned these ranges into dates in many copies of the labels.
_DATES = {
    r"0?3-sep|sep-0?3|0?9-mar|mar-0?9": "3-9",
    r"oct-19|19-oct": "10-19",
    r"70\+": "more than 70",
}

Row = tuple[Path | bytes, tuple[str, ...]]  # a photo, with its gender, ethnicity and age


def load_fairface(dataset: str, engine: Engine) -> LabelledTemplates:
    """Embed the training split. Work is kept at checkpoints, so that a second run resumes."""
    templates: list[Matrix] = []
    pairs: list[tuple[int, int]] = []
    labels, spoilt = [], []
    files = _files(dataset)
    for number, path in enumerate(files, 1):
        rows = _csv_rows(path) if path.suffix == ".csv" else _parquet_rows(path)
        what = f"embedding file {number} of {len(files)}"
        for batch in batches(track(rows, what, unit="photos"), _PHOTOS_A_CHECKPOINT):
            embedded = _embedded([photo for photo, _ in batch], engine)
            batch = [own for own, row in zip(batch, embedded, strict=True) if row.any()]
            first = 1 + max((kind for _, kind in pairs), default=-1)
            adults = [place for place, (_, own) in enumerate(batch) if own[2] not in YOUNG]
            if own_pairs := dealt(len(adults), range(first, first + _SPOILT_A_CHECKPOINT)):
                photos = [batch[adults[face]][0] for face, _ in own_pairs]
                spoilt += list(_embedded(photos, engine, [kind for _, kind in own_pairs]))
                pairs += [(len(templates) + adults[face], kind) for face, kind in own_pairs]
            templates += [row for row in embedded if row.any()]
            labels += [own for _, own in batch]
    if len(templates) < 2:
        raise InputError(f"no face was found in {dataset}; are its photos beside its labels?")
    values, (gender, ethnicity, age) = unit(np.array(templates)), np.array(labels).T
    young = np.isin(age, YOUNG)
    columns = {"gender": gender, "ethnicity": ethnicity, "age": np.where(young, "under 30", age)}
    sources = np.where(young, np.char.add("fairface ", age), "fairface")
    people = np.empty(len(values), object)
    for source in np.unique(sources):  # babies are alike by adults' measure
        people[sources == source] = [
            f"{source}{n}" for n in guess_people(values[sources == source])
        ]
    faces = LabelledTemplates(values, people.astype(str), columns, sources)
    return with_spoilt(faces, pairs, np.array(spoilt))


def _files(dataset: str) -> list[Path]:
    name, _, configuration = dataset.lower().partition(":")
    folder = Path(dataset).expanduser()
    if not folder.is_dir():
        if name != "fairface" or configuration not in ("", *_CONFIGURATIONS):
            raise InputError(f"--dataset is fairface, fairface:0.25 or a folder, not {dataset!r}")
        configuration = configuration or _CONFIGURATIONS[0]
        folder = _download(configuration) / configuration
    parquet = (f"{place}/train*.parquet" for place in (".", *_CONFIGURATIONS, "data"))
    for pattern in ("fairface_label_train.csv", *parquet):
        if files := sorted(folder.glob(pattern)):
            return files
    raise InputError(f"{folder} holds neither fairface_label_train.csv nor train*.parquet")


def _download(configuration: str) -> Path:
    require_extra("train", "huggingface_hub", "pyarrow")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    say(f"Fetching {REPOSITORY}, configuration {configuration}")
    try:
        pattern = f"{configuration}/train-*"
        folder = Path(snapshot_download(REPOSITORY, repo_type="dataset", allow_patterns=pattern))
        # Offline, the hub's library hands over whatever an interrupted download has left.
        names = [path.name for path in folder.glob(pattern)]
        if not names or len(names) != int(names[0].split("-of-")[1][:5]):
            raise FileNotFoundError
    except Exception as error:  # from the hub's library, or the HTTP client that it uses
        raise InputError(
            f"could not download {REPOSITORY} ({type(error).__name__}); run this again to resume, "
            "or fetch it elsewhere and name its folder with --dataset"
        ) from error
    return folder


def _csv_rows(path: Path) -> Iterator[Row]:
    table = read_table(path, ["file", *_CLASSES])
    rows = []
    for row, photo in enumerate(table.paths("file")):
        try:
            rows.append((photo, tuple(_class(name, table.columns[name][row]) for name in _CLASSES)))
        except InputError as error:
            raise table.error(row, error) from None
    return iter(rows)


def _parquet_rows(path: Path) -> Iterator[Row]:
    require_extra("train", "pyarrow")
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        names = {n: features.get(n, {}).get("names", list(own)) for n, own in _CLASSES.items()}
        for batch in file.iter_batches(256, columns=["image", *_CLASSES]):
            for row in batch.to_pylist():
                texts = {n: names[n][row[n]] if isinstance(row[n], int) else row[n] for n in names}
                yield row["image"]["bytes"], tuple(_class(n, text) for n, text in texts.items())
    except (pyarrow.ArrowException, LookupError) as error:
        raise InputError(f"{path} is not a whole parquet file of FairFace: {error!r}") from None


def _class(column: str, text: str) -> str:
    name = label(text.replace("_", " "))
    name = next((meant for date, meant in _DATES.items() if re.fullmatch(date, name)), name)
    if name not in _CLASSES[column]:
        raise InputError(f"{text!r} is not one of FairFace's values for {column}")
    return _CLASSES[column][name]


def _embedded(photos: list[Path | bytes], engine: Engine, kinds: Sequence[int] = ()) -> Matrix:
    """A row a photo, spoilt if `kinds` says how, and all zeros where it shows no usable face."""
    key = hashlib.sha256("".join(f"{kind}," for kind in kinds).encode())
    for photo in photos:
        key.update(
            photo if isinstance(photo, bytes) else photo.read_bytes() if photo.is_file() else b"-"
        )
    checkpoint = home() / "cache" / engine.recogniser.digest / f"{key.hexdigest()}.npy"
    if not checkpoint.exists():
        jobs = map(spoilt_job, photos, kinds) if kinds else map(Job, photos)
        faces = [analysis.faces for analysis in engine.analyse(jobs)]
        blank = np.zeros(max((len(found[0].template) for found in faces if found), default=1))
        rows = np.array([found[0].template if found else blank for found in faces], np.float32)
        with private_file(checkpoint) as draft, draft.open("wb") as file:
            np.save(file, rows)
    return np.asarray(np.load(checkpoint))

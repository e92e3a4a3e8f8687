"""FairFace as training data: from its parquet files on Hugging Face, or its original layout."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aspecd_fr.errors import InputError, require_extra
from aspecd_fr.files import StrPath, expand_user
from aspecd_fr.progress import say
from aspecd_fr.readers.tables import read_table
from aspecd_fr.training.sources.source import YOUNG, Sample, Source, age_class, class_of

REPOSITORY = "HuggingFaceM4/FairFace"
_CREDIT = "FairFace (Kärkkäinen and Joo, 2021), CC BY 4.0, with its makers' labels."

# The margin around the face, and the size of the download. The wider margin aligns better.
_CONFIGURATIONS = {"1.25": "2 GB", "0.25": "0.5 GB"}
# What the class numbers in a parquet file mean, if the file does not say.
_COLUMNS = {
    "gender": ["Male", "Female"],
    "race": [
        *("East Asian", "Indian", "Black", "White"),
        *("Middle Eastern", "Latino_Hispanic", "Southeast Asian"),
    ],
    "age": ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"],
}


def open_fairface(dataset: StrPath) -> Source:
    """The training split, from a folder or else downloaded."""
    files = _files(os.fspath(dataset))
    if files[0].suffix == ".csv":
        samples = list(_csv_samples(files[0]))
        return Source("FairFace", len(samples), samples, _CREDIT)
    count = 0
    for path in files:
        with _parquet(path) as file:
            count += file.metadata.num_rows
    streamed = itertools.chain.from_iterable(map(_parquet_samples, files))
    return Source("FairFace", count, streamed, _CREDIT)


def fairface_sample(photo: Path | bytes, gender: str, race: str, age: str) -> Sample:
    group = class_of("age", age)
    labels = {"gender": class_of("gender", gender), "ethnicity": class_of("ethnicity", race)}
    population = f"fairface {group}" if group in YOUNG else "fairface"
    return Sample(photo, population, labels | {"age": age_class(group)})


def _files(dataset: str) -> list[Path]:
    name, _, configuration = dataset.lower().partition(":")
    folder = expand_user(dataset)
    if not folder.is_dir():
        if name != "fairface" or configuration not in ("", *_CONFIGURATIONS):
            raise InputError(
                "the data set must be fairface, fairface:0.25 or a folder that holds FairFace, "
                f"not {dataset!r}"
            )
        configuration = configuration or "1.25"
        folder = _download(configuration) / configuration
    parquet = (f"{place}/train*.parquet" for place in (".", *_CONFIGURATIONS, "data"))
    for pattern in ("fairface_label_train.csv", *parquet):
        if files := sorted(folder.glob(pattern)):
            return files
    raise InputError(
        f"{folder} is not FairFace: it holds neither fairface_label_train.csv nor train*.parquet. "
        "Give any other folder of faces with --photos"
    )


def _download(configuration: str) -> Path:
    require_extra("train", "huggingface_hub", "pyarrow")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    say(f"Downloading {REPOSITORY} (about {_CONFIGURATIONS[configuration]}), unless it is cached")
    try:
        pattern = f"{configuration}/train-*"
        folder = Path(snapshot_download(REPOSITORY, repo_type="dataset", allow_patterns=pattern))
        # Offline, the hub's library hands over whatever an interrupted download has left.
        names = [path.name for path in folder.glob(pattern)]
        if not names or len(names) != int(names[0].split("-of-")[1][:5]):
            raise FileNotFoundError
    except Exception as error:  # from the hub's library, or the HTTP client that it uses
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(
            f"could not download {REPOSITORY} ({cause}); run this again to resume, "
            "or download it on another machine and name its folder with --dataset"
        ) from error
    return folder


def _csv_samples(path: Path) -> Iterator[Sample]:
    table = read_table(path, ["file", *_COLUMNS])
    for row, photo in enumerate(table.paths("file")):
        try:
            yield fairface_sample(photo, *(table.columns[name][row] for name in _COLUMNS))
        except InputError as error:
            raise table.error(row, error) from None


def _parquet_samples(path: Path) -> Iterator[Sample]:
    with _parquet(path) as file:
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        names = {n: features.get(n, {}).get("names", own) for n, own in _COLUMNS.items()}
        for batch in file.iter_batches(256, columns=["image", *_COLUMNS]):
            for row in batch.to_pylist():
                texts = (names[n][row[n]] if isinstance(row[n], int) else row[n] for n in names)
                yield fairface_sample(row["image"]["bytes"], *texts)


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    require_extra("train", "pyarrow")
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, LookupError, OSError) as error:
        raise InputError(
            f"{path} is damaged, or is not a parquet file of FairFace ({error!r})"
        ) from None

"""Downloading a pack from InsightFace's releases."""

import os
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from aspecd_fr.errors import PackError
from aspecd_fr.files import require_writable
from aspecd_fr.packs.digests import file_digest
from aspecd_fr.packs.manifest import MANIFEST, read_manifest
from aspecd_fr.packs.recognisers import KNOWN_PACKS
from aspecd_fr.progress import track

DOWNLOAD_URL = "https://github.com/deepinsight/insightface/releases/download/model-zoo"
_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE = 3, 15
_MAX_PACK_BYTES = 4 * 1024**3


def download_pack(name: str, folder: Path) -> None:
    """Unpack beside the folder and rename at the end, so half a pack is never in its place."""
    url = f"{os.environ.get('ASPECD_FR_PACK_URL', DOWNLOAD_URL).rstrip('/')}/{name}.zip"
    require_writable(
        folder.parent, "set HOME to a folder you can write to, or name a pack's folder"
    )
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{name}.") as work:
        archive = Path(work, "pack.zip")
        try:
            _fetch(url, archive)
            unpacked = _unpack(archive, Path(work, "pack"))
            _check(name, unpacked)
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error, PackError) as error:
            cause = error if isinstance(error, PackError) else type(error).__name__
            raise PackError(
                f"could not download the pack {name} ({cause}); get {url} on another machine and "
                f"put the files from it in {folder}",
                "download_failed",
            ) from error
        if not _models(folder):  # another process may have been quicker
            with suppress(OSError):
                folder.rmdir()
            unpacked.rename(folder / name if folder.exists() else folder)  # beside what is there


def _fetch(url: str, archive: Path) -> None:
    import requests

    timeout = _SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE
    with requests.get(url, stream=True, timeout=timeout) as response, archive.open("wb") as file:
        if not response.ok:
            raise PackError(f"the server answered {response.status_code}")
        megabytes = int(response.headers.get("Content-Length", 0)) >> 20
        for part in track(response.iter_content(1 << 20), "downloading", megabytes or None, "MB"):
            file.write(part)
            if file.tell() > _MAX_PACK_BYTES:
                raise PackError("it is larger than 4 GiB")


def _unpack(archive: Path, folder: Path) -> Path:
    """Returns the pack's own folder, which some archives nest inside another."""
    with zipfile.ZipFile(archive) as zipped:
        if sum(member.file_size for member in zipped.infolist()) > _MAX_PACK_BYTES:
            raise PackError("it unpacks to more than 4 GiB")
        zipped.extractall(folder)
    if len(models := _models(folder)) < 2:
        raise PackError("it lacks a detector or a recogniser")
    return min([*folder.rglob(MANIFEST), *models], key=lambda path: len(path.parts)).parent


def _check(name: str, folder: Path) -> None:
    read_manifest(folder)  # checks the digests that it lists
    if name in KNOWN_PACKS and KNOWN_PACKS[name].digest not in map(file_digest, _models(folder)):
        raise PackError(f"its recogniser is not the real {KNOWN_PACKS[name].name}")


def _models(folder: Path) -> list[Path]:
    return list(folder.rglob("[!.]*.onnx"))

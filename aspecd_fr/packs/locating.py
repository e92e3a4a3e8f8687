"""Finding a pack's model files, from its name or its path."""

import os
import re
from pathlib import Path

from aspecd_fr.errors import PackError
from aspecd_fr.files import StrPath, expand_user, user_home
from aspecd_fr.packs.download import download_pack
from aspecd_fr.packs.manifest import MANIFEST, read_manifest
from aspecd_fr.packs.recognisers import KNOWN_PACKS, Recogniser

DEFAULT_PACK = "buffalo_sc"


def pack_name(pack: StrPath | None) -> str:
    """The pack that is given, or else the default one."""
    return os.fspath(pack or os.environ.get("ASPECD_FR_PACK") or DEFAULT_PACK)


def pack_folder(pack: StrPath | None) -> Path:
    """Where the pack is, or would be after a download."""
    name = pack_name(pack)
    folder = user_home() / ".insightface/models" / name if _is_a_name(name) else expand_user(name)
    if not folder.is_dir() or onnx_files(folder):
        return folder
    # InsightFace unpacks some of its packs one folder too deep.
    nested = [inner for inner in folder.iterdir() if inner.is_dir() and onnx_files(inner)]
    return nested[0] if len(nested) == 1 else folder


def onnx_files(place: Path) -> list[Path]:
    """All the models in a folder, or the one model that `place` is."""
    if place.suffix.lower() == ".onnx" and place.is_file():
        return [place]
    found = list(place.glob("*.onnx"))
    if not found and (place / MANIFEST).is_file():
        found = list(place.glob("*/*.onnx"))
    return sorted(path for path in found if not path.name.startswith("."))


def model_files(pack: StrPath | None) -> list[Path]:
    """The files that may be the pack's detector and recogniser.

    A pack that is given by name is downloaded if it is not there yet.
    """
    name, folder = pack_name(pack), pack_folder(pack)
    if not onnx_files(folder):
        if not _is_a_name(name):
            raise PackError(f"the pack {folder} is neither an .onnx file nor a folder of them")
        download_pack(name, folder)
        folder = pack_folder(pack)
    if manifest := read_manifest(folder):
        return [path for path in (manifest.detector, manifest.recogniser) if path]
    return onnx_files(folder)


def possible_recognisers(pack: StrPath | None) -> list[Recogniser]:
    """What the pack's recogniser may be, likeliest first, found without loading any model."""
    name = pack_name(pack)
    if name in KNOWN_PACKS and not Path(name).is_dir():
        return [KNOWN_PACKS[name]]
    largest_first = sorted(model_files(pack), key=lambda path: -path.stat().st_size)
    return [Recogniser.of_file(path) for path in largest_first]


def _is_a_name(pack: str) -> bool:
    return bool(re.fullmatch(r"\w[\w-]*", pack)) and not Path(pack).is_dir()

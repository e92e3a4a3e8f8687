"""InsightFace's model packs: where they are, what they hold, and which recogniser that is."""

from aspecd_fr.packs.digests import file_digest
from aspecd_fr.packs.locating import (
    DEFAULT_PACK,
    model_files,
    onnx_files,
    pack_folder,
    pack_name,
    possible_recognisers,
)
from aspecd_fr.packs.recognisers import Recogniser, read_description

__all__ = [
    "DEFAULT_PACK",
    "Recogniser",
    "file_digest",
    "model_files",
    "onnx_files",
    "pack_folder",
    "pack_name",
    "possible_recognisers",
    "read_description",
]

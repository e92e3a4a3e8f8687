"""Identifying a recogniser, by its weights and by the way in which it is fed."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aspecd_fr.errors import ModulesError, PackError
from aspecd_fr.files import StrPath
from aspecd_fr.packs.digests import file_digest
from aspecd_fr.packs.manifest import STANDARD_RECOGNISER, read_manifest

# Change this text if box crops are ever cut differently, so that older modules are refused.
_BOX_CROPPING = "margin in proportion, fixed standardisation"


@dataclass(frozen=True)
class Recogniser:
    """The model that made a template. Modules belong to one recogniser, known by its digest."""

    name: str
    digest: str
    pack: str | None = None  # an InsightFace pack that holds it

    @classmethod
    def named(cls, name: str) -> "Recogniser":
        """For templates that no pack made, the name has to stand in for a digest."""
        known = {recogniser.name: recogniser for recogniser in KNOWN_PACKS.values()}
        return known.get(name) or cls(name, hashlib.sha256(name.encode()).hexdigest())

    @classmethod
    def of_file(cls, path: StrPath, described: bool = True) -> "Recogniser":
        """The recogniser in an ONNX file.

        Its preprocessing changes the templates, so a description of that is part of the digest.
        Pass `described=False` if InsightFace runs the model: it follows a pack's manifest, but
        not a description beside the file.
        """
        path = Path(path)
        digest, description = file_digest(path), _description_beside(path) if described else None
        if (
            description is None
            and (listed := _description_in_manifest(path)) != STANDARD_RECOGNISER
        ):
            description = listed
        if description is not None:
            text = digest + json.dumps(description, sort_keys=True)
            preset = str(description.get("preset")).lower()
            if preset == "facenet512" or description.get("alignment") == "box":
                text += _BOX_CROPPING
            digest = hashlib.sha256(text.encode()).hexdigest()
        known = {recogniser.digest: recogniser for recogniser in KNOWN_PACKS.values()}
        return known.get(digest) or cls(path.stem, digest)

    def require_among(self, found: Sequence["Recogniser"], what: str) -> None:
        """Raise `ModulesError` unless this is one of `found`. `what` starts the message."""
        if self.digest not in [recogniser.digest for recogniser in found]:
            changed = "; its file, its description or its preset has changed"
            raise ModulesError(
                f"{what} for the recogniser {self.name} ({self.digest[:12]}), "
                f"not {found[0].name} ({found[0].digest[:12]})"
                + (changed if self.name == found[0].name else ""),
                code="other_recogniser",
            )


_MBF = Recogniser(
    "w600k_mbf", "9cc6e4a75f0e2bf0b1aed94578f144d15175f357bdc05e815e5c4a02b319eb4f", "buffalo_sc"
)
_R50 = Recogniser(
    "w600k_r50", "4c06341c33c2ca1f86781dab0e829f88ad5b64be9fba56e56bc9ebdefc619e43", "buffalo_l"
)
KNOWN_PACKS = {
    **dict.fromkeys(["buffalo_sc", "buffalo_s", "raccoon_s", "cheetah_s"], _MBF),
    **dict.fromkeys(["buffalo_l", "buffalo_m", "raccoon_l", "cheetah_l"], _R50),
}


def read_description(model: Path) -> dict[str, Any] | None:
    """How to feed a recogniser: from the JSON file beside it, or else its pack's manifest."""
    beside = _description_beside(model)
    return _description_in_manifest(model) if beside is None else beside


def _description_beside(model: Path) -> dict[str, Any] | None:
    path = model.with_suffix(".json")
    if not path.exists():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise PackError(f"{path} is not a JSON object: {error}") from None


def _description_in_manifest(model: Path) -> dict[str, Any] | None:
    for folder in model.absolute().parents[:2]:  # a pack may keep its models in a subfolder
        if (manifest := read_manifest(folder)) and manifest.recogniser.samefile(model):
            return manifest.description
    return None

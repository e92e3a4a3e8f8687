"""The `manifest.json` of InsightFace's newer packs, which says what each model file is for.

InsightFace's own parser is not used, since 0.7.3 has none and importing it takes a second.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aspecd_fr.errors import PackError
from aspecd_fr.packs.digests import file_digest

MANIFEST = "manifest.json"
# How InsightFace feeds each kind of model, unless the manifest says otherwise.
STANDARD_RECOGNISER = {"mean": 127.5, "std": 127.5, "width": 112, "height": 112}
_STANDARD_DETECTOR = {"mean": 127.5, "std": 128.0}


@dataclass(frozen=True)
class Manifest:
    recogniser: Path
    description: dict[str, Any]  # of the recogniser's input, as `read_description` returns it
    detector: Path | None  # None if the pack has none that takes SCRFD's standard input


def read_manifest(folder: Path) -> Manifest | None:
    """None unless the folder has a manifest of version 2. InsightFace ignores others too."""
    path = folder / MANIFEST
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(document, dict) or document.get("manifest_version") != 2:
        return None
    try:
        detection, recognition = (
            document["tasks"].get("detection"),
            document["tasks"]["recognition"],
        )
        width, height = recognition.get("input_size", (112, 112))
        description = _scaling(recognition, STANDARD_RECOGNISER)
        standard = detection and _scaling(detection, _STANDARD_DETECTOR) == _STANDARD_DETECTOR
        return Manifest(
            _model_file(folder, recognition),
            description | {"width": width, "height": height},
            _model_file(folder, detection) if standard else None,
        )
    except KeyError as error:
        raise PackError(f"{path} lacks the field {error}") from None
    except (AttributeError, OSError, OverflowError, TypeError, ValueError) as error:
        raise PackError(f"{path} is not a valid manifest: {error}") from None


def _scaling(task: dict[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    given = task.get("preprocessing", default)
    if given == "embedded":  # the model scales the pixels itself
        return {"mean": 0.0, "std": 1.0}
    return {name: float(given[name]) for name in ("mean", "std")}


def _model_file(folder: Path, task: dict[str, Any]) -> Path:
    name = Path(task["file"])
    if name.anchor or ".." in name.parts:
        raise ValueError(f"{name} is outside the pack")
    path = folder / name
    if not path.is_file():
        raise PackError(f"{path} is missing, though the pack's manifest names it")
    if "sha256" in task and task["sha256"] != file_digest(path):
        raise PackError(f"{path} is damaged: it lacks the SHA-256 that the pack's manifest gives")
    return path

"""Aligning a face and running the recogniser on it, as its description says."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from aspecd_fr.batching import batches
from aspecd_fr.errors import PackError
from aspecd_fr.faces.openvino_session import LARGE_MODEL_BYTES
from aspecd_fr.faces.runtime import Session
from aspecd_fr.packs import Recogniser, read_description
from aspecd_fr.templates import Array, Matrix

# Where InsightFace puts the eyes, the nose and the corners of the mouth in a crop of 112 pixels.
_REFERENCE_LANDMARKS = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
# FaceNet's authors add 16 pixels on each side of LFW's faces, which are about 100 wide.
_BOX_MARGIN = 0.16
BATCHES = {"cuda": 16, "openvino": 4, "onnxruntime": 1}  # crops for each call of the model


@dataclass(frozen=True)
class Description:
    """The size, channel order, normalisation and alignment of a recogniser's input."""

    width: int = 112
    height: int = 112
    channels: str = "rgb"
    mean: float = 127.5
    std: float = 127.5
    standardise: bool = False  # by each crop's own mean and deviation, instead of the two above
    alignment: str = "landmarks"  # or "box"

    def __post_init__(self) -> None:
        sized = all(
            isinstance(side, int) and 32 <= side <= 1024 for side in (self.width, self.height)
        )
        if not sized or not self.std > 0 or not np.isfinite(self.mean):
            raise ValueError("width and height must be 32 to 1024, and std must be positive")
        if self.channels not in ("rgb", "bgr") or self.alignment not in ("landmarks", "box"):
            raise ValueError("channels must be rgb or bgr, and alignment landmarks or box")


PRESETS = {
    "arcface": Description(),
    "cosface": Description(width=96),
    "adaface": Description(channels="bgr"),
    "magface": Description(channels="bgr", mean=0, std=255),
    "facenet512": Description(160, 160, std=128, alignment="box"),
}


class Embedder:
    def __init__(self, path: Path, session: Session, runtime: str) -> None:
        self.description = _describe(path, session)
        self._session, self._input = session, session.get_inputs()[0]
        self._channels_last = self._input.shape[3] == 3
        self._on_gpu = runtime == "cuda"
        one_by_one = isinstance(self._input.shape[0], int) or (
            path.stat().st_size > LARGE_MODEL_BYTES and not self._on_gpu
        )
        self._batch = 1 if one_by_one else BATCHES[runtime]
        sides = self._input.shape[1:3] if self._channels_last else self._input.shape[2:4]
        described = self.description.height, self.description.width
        if any(isinstance(a, int) and a != b for a, b in zip(sides, described, strict=True)):
            raise PackError(
                f"{path} takes crops of {tuple(sides)}, but is described as {described}"
            )

    def align(self, pixels: Array, box: Array, landmarks: Array) -> Array:
        width, height = self.description.width, self.description.height
        if self.description.alignment == "box":
            margin = np.array([-1, -1, 1, 1]) * _BOX_MARGIN * (box[2] - box[0])
            x1, y1, x2, y2 = (box + margin).clip(0).round().astype(int)
            return cv2.resize(pixels[y1:y2, x1:x2], (width, height), interpolation=cv2.INTER_AREA)
        # OpenCV cannot warp from a photo with a side of over 32,767 pixels.
        reach = 3 * float(max(box[2:] - box[:2]))
        x1, y1, x2, y2 = (box + np.array([-1, -1, 1, 1]) * reach).clip(0).astype(int)
        transform = similarity(landmarks - (x1, y1)) * (height / 112)
        transform[0, 2] -= (height - width) / 2  # a narrower crop is the middle of the square one
        return cv2.warpAffine(pixels[y1:y2, x1:x2], transform, (width, height), borderValue=0.0)

    def embed(self, crops: list[Array]) -> list[Matrix]:
        templates: list[Matrix] = []
        for part in self._parts(crops):
            blob = self.blob(part)
            if self._on_gpu and len(part) < self._batch:
                blob = np.resize(blob, (self._batch, *blob.shape[1:]))
            output = self._session.run(None, {self._input.name: blob})[0]
            templates += list(output.reshape(len(blob), -1)[: len(part)].astype(np.float32))
        return templates

    def _parts(self, crops: list[Array]) -> Iterator[list[Array]]:
        """Each size of batch needs its own copy of the model, so few sizes are used.

        A short batch is padded on a GPU. On a processor that is wasted work, so it is split.
        """
        for part in batches(crops, self._batch):
            yield from [part] if self._on_gpu or len(part) == self._batch else batches(part, 1)

    def blob(self, crops: list[Array]) -> Matrix:
        described = self.description
        values = np.stack(crops)[..., :: -1 if described.channels == "rgb" else 1]
        if not self._channels_last:
            values = values.transpose(0, 3, 1, 2)
        blob = np.ascontiguousarray(values, np.float32)
        if described.standardise:
            blob -= blob.mean(axis=(1, 2, 3), keepdims=True)
            blob /= np.maximum(blob.std(axis=(1, 2, 3), keepdims=True), blob[0].size ** -0.5)
        else:
            blob -= described.mean
            blob /= described.std
        return blob


def similarity(landmarks: Array) -> Array:
    """InsightFace's `estimate_norm`: z -> a z + b by least squares, with points as complex z."""
    points = landmarks[:, 0] + 1j * landmarks[:, 1].astype(float)
    centred = points - points.mean()
    a = (centred.conj() * _REFERENCE_LANDMARKS).sum() / max((abs(centred) ** 2).sum(), 1e-9)
    b = _REFERENCE_LANDMARKS.mean() - a * points.mean()
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])


def _describe(path: Path, session: Session) -> Description:
    fields: dict[str, Any] | None = read_description(path)
    if fields is None and Recogniser.of_file(path).pack:
        return PRESETS["arcface"]
    if fields is None:
        from insightface.model_zoo.arcface_onnx import ArcFaceONNX

        model = ArcFaceONNX(str(path), session)
        width, height = model.input_size
        return Description(width, height, mean=model.input_mean, std=model.input_std)
    try:
        return replace(PRESETS[str(fields.pop("preset", "arcface")).lower()], **fields)
    except KeyError as error:
        problem = f"there is no preset {error}, only {', '.join(PRESETS)}"
    except (TypeError, ValueError) as error:
        problem = str(error)
    raise PackError(f"{path.with_suffix('.json')} does not describe a recogniser: {problem}")

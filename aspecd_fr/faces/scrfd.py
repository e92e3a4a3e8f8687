"""One pass of InsightFace's detector.

The outputs are decoded here, and a test holds the result to that of InsightFace's `SCRFD` class.
Importing that class takes longer than all the rest of a short command.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from aspecd_fr.faces.runtime import Session
from aspecd_fr.templates import Array

# One row for each face: x and y of the box's two corners and of five landmarks, then the score.
POINTS, SCORE = slice(0, 14), 14
MIN_SCORE = 0.5

_NMS_THRESHOLD = 0.4  # intersection over union
_STRIDES = (8, 16, 32, 64, 128)


class Scrfd:
    def __init__(self, session: Session, squares: Sequence[int] = ()) -> None:
        """With `squares`, every input is padded to the smallest of those sides that holds it."""
        self._squares = squares
        self._session, port = session, session.get_inputs()[0]
        self._input = port.name
        fixed = all(isinstance(side, int) for side in port.shape[2:])
        self.fixed_shape: tuple[int, ...] | None = tuple(port.shape[2:]) if fixed else None
        self._strides = _STRIDES[: len(session.get_outputs()) // 3]

    def detect_resized(
        self, pixels: Array, side: int, min_score: float = MIN_SCORE, square: bool = False
    ) -> Array:
        """Detect with the long side scaled to `side`. The result is in the pixels given."""
        side = min(self.fixed_shape or (side,))
        height, width = pixels.shape[:2]
        size = [max(1, own * side // max(height, width)) for own in (width, height)]
        faces = self(cv2.resize(pixels, size), min_score, (side, side) if square else None)
        faces[:, POINTS] *= max(height, width) / side
        return faces

    def __call__(
        self, pixels: Array, min_score: float = MIN_SCORE, shape: tuple[int, ...] | None = None
    ) -> Array:
        """Detect in pixels that are padded to `shape`, or as little as the network allows."""
        step = self._strides[-1]
        height, width = self.fixed_shape or shape or pixels.shape[:2]
        if self._squares and not self.fixed_shape:
            height = width = min(side for side in self._squares if side >= max(height, width))
        height, width = height + -height % step, width + -width % step
        below, beside = height - pixels.shape[0], width - pixels.shape[1]
        if below or beside:
            pixels = cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_CONSTANT)
        blob = np.empty((1, 3, height, width), np.float32)
        for plane, channel in zip(blob[0, ::-1], cv2.split(pixels), strict=True):
            # (channel - 127.5) / 128 in one pass, which is three times as fast as NumPy.
            cv2.addWeighted(channel, 1 / 128, channel, 0, -127.5 / 128, plane, cv2.CV_32F)
        outputs = self._session.run(None, {self._input: blob})
        faces = [np.empty((0, 15), np.float32)]
        for level, stride in enumerate(self._strides):
            scores, sides, marks = outputs[level :: len(self._strides)]
            hits = np.flatnonzero(scores >= min_score)
            if len(hits):
                anchors = scores.size * stride**2 // (height * width)
                rows, columns = np.divmod(hits // anchors, width // stride)
                found = np.empty((len(hits), 15), np.float32)
                found[:, :4] = sides.reshape(-1, 4)[hits] * (-1, -1, 1, 1)
                found[:, 4:14] = marks.reshape(-1, 10)[hits]
                found[:, SCORE] = scores.ravel()[hits]
                shift(found, columns[:, None], rows[:, None])
                found[:, POINTS] *= stride
                faces.append(found)
        return nms(np.concatenate(faces))


def nms(faces: Array) -> Array:
    """Non-maximum suppression: of boxes that overlap, keep the best. The best come first."""
    boxes = np.hstack([faces[:, :2], faces[:, 2:4] - faces[:, :2] + 1])
    kept = cv2.dnn.NMSBoxes(boxes.tolist(), faces[:, SCORE].tolist(), 0, _NMS_THRESHOLD)
    return faces.take(np.asarray(kept, int), axis=0)


def shift(faces: Array, right: Array | float, down: Array | float) -> None:
    faces[:, 0:14:2] += right
    faces[:, 1:14:2] += down


def widths(faces: Array) -> Array:
    return faces[:, 2] - faces[:, 0]


def centres(faces: Array) -> Array:
    return np.asarray((faces[:, :2] + faces[:, 2:4]) / 2)

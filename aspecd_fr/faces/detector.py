"""InsightFace's detector, run at the sizes and rotations that a photo needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import cv2
import numpy as np

from aspecd_fr.faces import scan
from aspecd_fr.faces.photos import Picture
from aspecd_fr.faces.runtime import Session
from aspecd_fr.faces.scan import OVERVIEW_SIDE, QUICK_SIDE, RELIABLE_WIDTH, ParallelMap
from aspecd_fr.faces.scrfd import POINTS, SCORE, Scrfd, centres, nms, shift, widths
from aspecd_fr.templates import Array

# If the quick pass finds a face this wide, it cannot have missed another of a similar size.
_QUICK_FACE_WIDTH = 36
# An upside-down face can be detected as an upright one, but with a lower score than this.
_UPRIGHT_SCORE = 0.84
_CONFIDENT_SCORE = 0.7  # a face on its side does not reach this
_MAX_ROLL = np.radians(45)
_ROTATION_MARGIN = 0.04  # by how much another rotation must score higher
_CLOSE_UP = 0.75  # a face's share of the photo's width
_CLOSE_UP_BORDER = 0.35
_THINNEST_PHOTO = 16


@dataclass(frozen=True)
class Detections:
    """Faces from left to right, in the pixels of the upright photo."""

    rows: Array  # as `Scrfd` gives them
    size: tuple[int, int]  # of the upright photo: width, height
    turns: int  # clockwise quarter turns that make the decoded photo upright

    def __post_init__(self) -> None:
        if len(self) > 1:
            self.rows[:] = self.rows[np.argsort(self.rows[:, 0] + self.rows[:, 2])]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def boxes(self) -> Array:
        return self.rows[:, :4]

    @property
    def landmarks(self) -> Array:
        return self.rows[:, 4:14].reshape(-1, 5, 2)

    @cached_property
    def confidence(self) -> float:
        """The best score among faces that stand upright."""
        down = self.landmarks[:, 3:].sum(axis=1) - self.landmarks[:, :2].sum(axis=1)
        upright = np.abs(np.arctan2(down[:, 0], down[:, 1])) < _MAX_ROLL
        return float(self.rows[upright, SCORE].max(initial=0))

    def widest(self, long_side: int) -> float:
        """The width of the widest face, if the photo were scaled to this long side."""
        return float(widths(self.rows).max(initial=0)) * long_side / max(self.size)

    def suits_quick_pass(self) -> bool:
        return self.confidence >= _CONFIDENT_SCORE and self.widest(QUICK_SIDE) >= _QUICK_FACE_WIDTH

    def is_close_up(self) -> bool:
        return len(self) == 1 and bool(widths(self.rows)[0] > _CLOSE_UP * self.size[0])


def rotated(pixels: Array, turns: int) -> Array:
    codes = cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_COUNTERCLOCKWISE
    return cv2.rotate(pixels, codes[turns - 1]) if turns else pixels


def first_pixels(picture: Picture, every_face: bool) -> tuple[Array, int]:
    """The pixels that `Detector.detect` starts with, so that they can be decoded ahead."""
    return picture.pixels(1) if every_face else picture.overview(QUICK_SIDE)


class Detector:
    def __init__(self, session: Session, on_gpu: bool = False) -> None:
        # On a GPU, padding costs little, and every new input shape costs much.
        self._model = Scrfd(session, scan.INPUT_SIDES if on_gpu else ())

    def detect(
        self, picture: Picture, every_face: bool, parallel_map: ParallelMap = map
    ) -> Detections:
        """Try the cheap passes first, and stop as soon as the result can be trusted."""
        pixels, shrunk = first_pixels(picture, every_face)
        if min(pixels.shape[:2]) * shrunk < _THINNEST_PHOTO:
            return Detections(np.empty((0, 15), np.float32), (1, 1), 0)
        scanned = cache(partial(self._scan, picture, parallel_map))
        if every_face:
            found = scanned(0)
            enough = found.confidence >= _UPRIGHT_SCORE
            # The next pass only has to find the rotation, so it need not enlarge the photo.
            own_side = min(OVERVIEW_SIDE, max(QUICK_SIDE, *pixels.shape[:2]))
            side = QUICK_SIDE if found.suits_quick_pass() else own_side
        else:
            found = _best_rotation(partial(self._whole, picture, QUICK_SIDE))
            enough, side = found.suits_quick_pass(), OVERVIEW_SIDE
        if enough and not found.is_close_up():
            return found
        found = _best_rotation(partial(self._whole, picture, side))
        confident = found.confidence >= _CONFIDENT_SCORE
        if found.is_close_up() or not confident:
            # The detector needs to see some background around a face.
            padded = _best_rotation(partial(self._whole, picture, QUICK_SIDE, padded=True))
            if padded.is_close_up() and padded.confidence > found.confidence - _ROTATION_MARGIN:
                return _with_bystanders(padded, scanned(padded.turns)) if every_face else padded
        reliable = found.widest(side) >= RELIABLE_WIDTH
        if reliable and not every_face:
            return found
        return scanned(found.turns) if confident or reliable else _best_rotation(scanned)

    def _whole(self, picture: Picture, side: int, turns: int, padded: bool = False) -> Detections:
        """Detect in the whole photo, scaled to this long side."""
        pixels, shrunk = picture.overview(side)
        height, width = pixels.shape[:2][:: -1 if turns % 2 else 1]
        scale = min(1, 2 * side / max(height, width)) if turns or padded else 1
        if scale < 1:  # before rotating or padding, which would copy every pixel
            size = [max(1, round(own * scale)) for own in pixels.shape[1::-1]]
            pixels = cv2.resize(pixels, size)
        pixels = rotated(pixels, turns)
        if pad := round(padded * _CLOSE_UP_BORDER * max(pixels.shape[:2])):
            pixels = cv2.copyMakeBorder(pixels, pad, pad, pad, pad, cv2.BORDER_CONSTANT)
        faces = self._model.detect_resized(pixels, QUICK_SIDE, square=True)
        if side != QUICK_SIDE:
            faces = nms(np.concatenate([faces, self._model.detect_resized(pixels, side)]))
        shift(faces, -pad, -pad)
        faces[:, POINTS] *= shrunk / scale
        faces[:, 4:14] += (shrunk - 1) / 2  # from the centre of a large pixel to that of a small
        return Detections(faces, (width * shrunk, height * shrunk), turns)

    def _scan(self, picture: Picture, parallel_map: ParallelMap, turns: int) -> Detections:
        pixels = rotated(picture.pixels(1)[0], turns)
        faces = scan.every_face(self._model, pixels, parallel_map)
        return Detections(faces, (pixels.shape[1], pixels.shape[0]), turns)


def _best_rotation(detect: Callable[[int], Detections]) -> Detections:
    """A scanned photo can lie any way up, with nothing in the file to say so."""
    best = first = detect(0)
    for turns in (2,) if first.confidence >= _CONFIDENT_SCORE else (1, 3, 2):
        if best.confidence >= _UPRIGHT_SCORE:
            break
        other = detect(turns)
        if other.confidence > max(best.confidence, first.confidence + _ROTATION_MARGIN):
            best = other
    return best


def _with_bystanders(close_up: Detections, others: Detections) -> Detections:
    middle, (box,) = centres(others.rows), close_up.boxes
    outside = ((middle < box[:2]) | (middle > box[2:])).any(axis=1)
    return replace(close_up, rows=np.concatenate([close_up.rows, others.rows[outside]]))

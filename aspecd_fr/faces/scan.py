"""Finding every face that is large enough to match, in time that grows with the pixels.

The detector runs over an image pyramid, in tiles. The finest level is half the photo's size, where
the smallest usable face is just visible. Each small candidate is then enlarged and detected again,
which confirms it and places its landmarks.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import cv2
import numpy as np

from aspecd_fr.errors import PhotoError
from aspecd_fr.faces.scrfd import (
    MIN_SCORE,
    POINTS,
    SCORE,
    Scrfd,
    centres,
    nms,
    shift,
    widths,
)
from aspecd_fr.templates import Array

MAX_FACES = 1000
QUICK_SIDE, OVERVIEW_SIDE = 160, 640  # the long sides to which a whole photo is scaled
RELIABLE_WIDTH = 24  # pixels across a face, for the detector to be sure of it and its landmarks

ParallelMap: TypeAlias = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]

_FINEST_SCALE = 0.5
_PYRAMID_STEP = 4  # each level finds the faces that are too large for the tiles of the one before
_TILE, _OVERLAP = 1088, 96
# Widths on the finest level, and the score that makes each a candidate. Small faces score low.
_CANDIDATE_SCORES = (18, 30, 64), (0.08, 0.25, MIN_SCORE)
_NARROWEST = 14  # narrower faces are far too small to match, and are not reported
_REFINE_SIDE, _REFINE_WIDTH = 96, 44
INPUT_SIDES = _REFINE_SIDE, QUICK_SIDE, OVERVIEW_SIDE, _TILE


def every_face(model: Scrfd, pixels: Array, parallel_map: ParallelMap = map) -> Array:
    scale = finest = max(_FINEST_SCALE, min(1, OVERVIEW_SIDE / max(pixels.shape[:2])))
    long_side, level, levels = max(pixels.shape[:2]), _scaled(pixels, scale), []
    if not QUICK_SIDE <= long_side < 2 * QUICK_SIDE:  # or the finest level is much the same
        whole = model.detect_resized(pixels, QUICK_SIDE, square=True)
        levels.append((whole, min(model.fixed_shape or (QUICK_SIDE,)) / long_side))
    while True:
        levels.append((_tiled(model, level, scale, parallel_map), scale))
        scale /= _PYRAMID_STEP
        if long_side * scale < 1.5 * QUICK_SIDE:
            break
        level = _scaled(level, 1 / _PYRAMID_STEP)
    faces = np.concatenate([found for found, _ in levels])
    reliable = np.concatenate([widths(found) * scale >= RELIABLE_WIDTH for found, scale in levels])
    sure = nms(faces[reliable & (faces[:, SCORE] >= MIN_SCORE)])
    promising = faces[:, SCORE] >= np.interp(widths(faces) * finest, *_CANDIDATE_SCORES)
    small = _not_among(sure, faces[promising & (widths(faces) >= _NARROWEST)])[: 3 * MAX_FACES]
    _refuse_too_many(len(sure) + int((small[:, SCORE] >= MIN_SCORE).sum()))
    confirmed = parallel_map(lambda face: _refine(model, pixels, face), list(small))
    faces = nms(np.concatenate([sure, *confirmed]))
    _refuse_too_many(len(faces))
    return faces


def _scaled(pixels: Array, scale: float) -> Array:
    if min(pixels.shape[:2]) * scale < 1:
        return pixels[:1, :1]
    blend = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=blend)


def _tiled(model: Scrfd, level: Array, scale: float, parallel_map: ParallelMap) -> Array:
    def search(tile: tuple[slice, slice]) -> Array:
        rows, columns = tile
        faces = model(level[tile], min(_CANDIDATE_SCORES[1]))
        shift(faces, columns.start, rows.start)
        # A face that runs into a seam is whole in the next tile, or on the next level.
        low = [part.start + 2 if part.start else -np.inf for part in (columns, rows)]
        ends = zip((columns, rows), level.shape[1::-1], strict=True)
        high = [part.stop - 2 if part.stop < end else np.inf for part, end in ends]
        return faces[((faces[:, :2] > low) & (faces[:, 2:4] < high)).all(axis=1)]

    sides = zip(level.shape[:2], model.fixed_shape or (_TILE, _TILE), strict=True)
    tiles = list(itertools.product(*itertools.starmap(_tile_spans, sides)))
    faces = np.concatenate(list(parallel_map(search, tiles)))
    _refuse_too_many(int((faces[:, SCORE] >= MIN_SCORE).sum()) // 4)  # four tiles can share a face
    faces[:, POINTS] /= scale
    return faces


def _tile_spans(length: int, most: int) -> Iterator[slice]:
    """As few overlapping parts as cover the length, all of one size."""
    overlap = min(_OVERLAP, most // 2)
    count = max(1, math.ceil((length - overlap) / (most - overlap)))
    size = math.ceil((length + (count - 1) * overlap) / count)
    starts = np.linspace(0, length - size, count).round().astype(int).tolist()
    return (slice(start, start + size) for start in starts)


def _not_among(sure: Array, doubtful: Array) -> Array:
    """The doubtful faces that overlap neither a sure one nor a better doubtful one."""
    first = sure.copy()
    first[:, SCORE] += 2
    kept = nms(np.concatenate([first, doubtful]))
    return kept[kept[:, SCORE] < 2]


def _refine(model: Scrfd, pixels: Array, face: Array) -> Array:
    (centre,), (width,) = centres(face[None]), widths(face[None])
    reach = width * _REFINE_SIDE / _REFINE_WIDTH / 2
    left, top = (centre - reach).clip(0).astype(int)
    around = pixels[top : int(centre[1] + reach), left : int(centre[0] + reach)]
    if not around.size:
        return face[None][:0]
    faces = model.detect_resized(around, _REFINE_SIDE, square=True)
    shift(faces, left, top)
    return faces.compress(np.linalg.norm(centres(faces) - centre, axis=1) < width / 2, axis=0)[:1]


def _refuse_too_many(count: int) -> None:
    if count > MAX_FACES:
        raise PhotoError(
            f"the photo shows more than the limit of {MAX_FACES} faces", "too_many_faces"
        )

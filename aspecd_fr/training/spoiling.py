"""Spoiling aligned faces, so that a fit meets the poor and covered ones that score alike.

One camera spoils all of its faces in the same way, and that is what makes strangers alike. So a
kind of damage is a seed: it picks one or two spoilers, and their settings.
"""

import zlib
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from aspecd_fr.faces.engine import Job
from aspecd_fr.faces.photos import Photo
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.templates import Array, Matrix, unit

KINDS, FACES_A_KIND = range(600), 50
_SIDE = 112  # sizes below are for a crop of this side


def dealt(faces: int, kinds: range) -> list[tuple[int, int]]:
    """Which face gets which kind of damage. No face gets the same kind twice."""
    if faces < FACES_A_KIND:
        return []
    order = np.random.default_rng(0).permutation(faces)
    places = range(len(kinds) * FACES_A_KIND)
    return [(int(order[place % faces]), kinds[place // FACES_A_KIND]) for place in places]


def spoilt_job(photo: Photo, kind: int) -> Job:
    return Job(photo, alter=partial(spoil, kind=kind))


def with_spoilt(
    faces: LabelledTemplates, pairs: list[tuple[int, int]], templates: Matrix
) -> LabelledTemplates:
    """Add the templates of spoilt faces, with no labels. A row of zeros is passed over."""
    if not pairs:
        return faces
    found = templates.any(axis=1)
    rows, kinds = np.array(pairs)[found].T
    return LabelledTemplates(
        np.concatenate([faces.templates, unit(templates[found])]),
        np.concatenate([faces.people, faces.people[rows]]),
        {name: np.append(column, [""] * len(rows)) for name, column in faces.labels.items()},
        np.concatenate([faces.sources, faces.sources[rows]]),
        np.concatenate([faces.damage, kinds.astype(str)]),
    )


def spoil(crop: Array, kind: int) -> Array:
    settings = np.random.default_rng(kind)
    spoilers = [_SPOILERS[kind % len(_SPOILERS)]]
    if settings.random() < 0.3:
        spoilers.append(_SPOILERS[settings.integers(len(_SPOILERS))])
    face = cv2.resize(crop, (_SIDE, _SIDE))
    for spoiler in spoilers:
        face = np.asarray(spoiler(face, settings).clip(0, 255), np.uint8)
    return cv2.resize(face, crop.shape[1::-1])


def _grainy(face: Array, settings: Generator) -> Array:
    blurred = cv2.GaussianBlur(face, (0, 0), settings.uniform(1, 5))
    return blurred + _own(face).normal(0, settings.uniform(0, 25), face.shape)


def _shaken(face: Array, settings: Generator) -> Array:
    angle, reach = settings.uniform(0, np.pi), settings.uniform(4, 13)
    end = (reach * np.array([np.cos(angle), np.sin(angle)])).astype(int)
    path = cv2.line(np.zeros((27, 27)), (13 - end).tolist(), (13 + end).tolist(), (1,))
    return cv2.filter2D(face, -1, path / path.sum())


def _smoothed(face: Array, settings: Generator) -> Array:
    return cv2.medianBlur(face, 2 * int(settings.integers(3, 9)) + 1)


def _pixelated(face: Array, settings: Generator) -> Array:
    # A camera's grid does not line up with the aligned face.
    size, own, side = (_SIDE, _SIDE), _own(face), int(settings.integers(10, 26))
    turn = cv2.getRotationMatrix2D((56, 56), own.normal(0, 4), own.normal(1, 0.05))
    turn[:, 2] = turn[:, 2] + own.uniform(-4, 4, 2)
    turned = cv2.warpAffine(face, turn, size, borderMode=cv2.BORDER_REFLECT)
    small = cv2.resize(turned, (side, side), interpolation=cv2.INTER_AREA)
    blocks = cv2.resize(small, size, interpolation=cv2.INTER_NEAREST)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    return cv2.warpAffine(blocks, turn, size, flags=flags, borderMode=cv2.BORDER_REFLECT)


def _compressed(face: Array, settings: Generator) -> Array:
    side = int(settings.integers(14, 80))
    quality = int(settings.uniform(1, 4) * 2000 / side**1.5)  # the smaller, the less it takes
    small = cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA)
    content = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, min(quality, 95)])[1]
    return cv2.resize(np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR)), (_SIDE, _SIDE))


def _dark(face: Array, settings: Generator) -> Array:
    noise = _own(face).normal(0, settings.uniform(2, 14), face.shape)
    return np.asarray(face * settings.uniform(0.08, 0.4) + noise)


def _at_night(face: Array, settings: Generator) -> Array:
    """Dim, blurred and grainy at once. The grain is as coarse as scaling the face has made it."""
    light, blur = settings.uniform(0.1, 0.6), settings.uniform(0.5, 3.5)
    side, channels = int(settings.integers(40, 150)), settings.choice([1, 3])
    grain = _own(face).normal(0, light * settings.uniform(8, 50), (side, side, channels))
    grain = np.atleast_3d(cv2.resize(grain, (_SIDE, _SIDE)))
    values = np.dstack([face.mean(axis=2)] * 3) if settings.random() < 0.25 else face
    frame = (light * cv2.GaussianBlur(values, (0, 0), blur) + grain).clip(0, 255).astype(np.uint8)
    if settings.random() < 0.5:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(settings.integers(25, 90))]
        content = cv2.imencode(".jpg", frame, quality)[1]
        frame = np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR))
    return np.asarray(frame / light if settings.random() < 0.25 else frame)


def _glaring(face: Array, settings: Generator) -> Array:
    return np.asarray(face * settings.uniform(1.5, 3.5) + settings.uniform(0, 70))


def _banded(face: Array, settings: Generator) -> Array:
    step, grey = 256 / settings.integers(2, 6), settings.random() < 0.5
    values = np.dstack([face.mean(axis=2)] * 3) if grey else face
    return np.asarray((values // step + 0.5) * step)


def _speckled(face: Array, settings: Generator) -> Array:
    own, share = _own(face), settings.uniform(0.04, 0.3)
    specks = own.integers(0, 2, (_SIDE, _SIDE, 1)) * 255
    return np.where(own.random((_SIDE, _SIDE, 1)) < share, specks, face)


def _striped(face: Array, settings: Generator) -> Array:
    angle = settings.choice([0, np.pi / 2, settings.uniform(0, np.pi)])
    across = np.tensordot([np.cos(angle), np.sin(angle)], np.indices((_SIDE, _SIDE)), 1)
    wave = np.sin(across * settings.uniform(0.4, 2) + _own(face).uniform(0, 7))
    return np.asarray(face * (1 + settings.uniform(0.15, 0.6) * wave[..., None]))


def _masked(face: Array, settings: Generator) -> Array:
    top = settings.uniform(56, 74)
    outline = np.array([(11, top + 6), (56, top - 3), (101, top + 6), (90, 112), (22, 112)])
    corners = outline + _own(face).normal(0, 2, (5, 2))
    return cv2.fillPoly(face.copy(), [corners.astype(np.int32)], _colour(settings))


def _dark_glasses(face: Array, settings: Generator) -> Array:
    radii = settings.uniform((13, 8), (20, 16)).astype(int).tolist()
    shade, face = [settings.uniform(0, 50)] * 3, face.copy()
    for eye in np.array([(37, 52), (75, 52)]) + _own(face).normal(0, 1.5, 2):
        cv2.ellipse(face, eye.astype(int).tolist(), radii, 0, 0, 360, shade, -1)
    return face


def _covered(face: Array, settings: Generator) -> Array:
    return _dark_glasses(_masked(face, settings), settings)


def _hidden(face: Array, settings: Generator) -> Array:
    """Behind a hand, a hat, a post or a veil."""
    face = face.copy()
    for _ in range(settings.integers(1, 3)):
        centre = settings.uniform(15, 97, 2) + _own(face).normal(0, 2, 2)
        box = centre.tolist(), (settings.uniform(20, 55), 150), 90 * settings.normal(1, 0.6)
        cv2.fillPoly(face, [cv2.boxPoints(box).astype(np.int32)], _colour(settings))
    return face


def _warped(face: Array, settings: Generator) -> Array:
    """As through uneven glass."""
    length, depth = settings.uniform(3, 12), settings.uniform(2, 6)
    rows, columns = np.indices((_SIDE, _SIDE)) + settings.uniform(0, 40)
    waves = depth * np.sin(np.stack([rows, columns], axis=2) / length)
    grid = np.indices((_SIDE, _SIDE)).T + waves
    return cv2.remap(face, grid.astype(np.float32), np.empty(0), cv2.INTER_LINEAR)


def _doubled(face: Array, settings: Generator) -> Array:
    return face / 2 + np.roll(face, settings.integers(-14, 15, 2).tolist(), (0, 1)) / 2


def _retoned(face: Array, settings: Generator) -> Array:
    """As by a camera that sees heat or infrared."""
    tones = np.interp(np.arange(256), np.linspace(0, 255, 4), settings.uniform(0, 255, 4))
    return np.asarray(tones[face])


def _outlined(face: Array, settings: Generator) -> Array:
    detail = face - cv2.GaussianBlur(face.astype(np.float32), (0, 0), settings.uniform(1, 6))
    return np.asarray(settings.uniform(100, 230) + settings.uniform(2, 8) * detail)


def _colour(settings: Generator) -> list[float]:
    return list(settings.uniform(0, 255) * settings.uniform(0.6, 1, 3))


def _own(face: Array) -> Generator:
    """For what differs from one face to the next."""
    return np.random.default_rng(zlib.crc32(face.tobytes()))


_SPOILERS: list[Callable[[Array, Generator], Array]] = [
    _grainy,
    _shaken,
    _smoothed,
    _pixelated,
    _compressed,
    _dark,
    _glaring,
    _banded,
    _speckled,
    _striped,
    _masked,
    _dark_glasses,
    _covered,
    _hidden,
    _warped,
    _doubled,
    _retoned,
    _outlined,
    *[_at_night] * 4,  # every camera that runs all day meets it
]

"""Kinds of damage that no module was fitted to, for aligned faces of 112 pixels."""

import cv2
import numpy as np
from PIL import Image

ROWS, COLUMNS = np.indices((112, 112))


def fence(face, chance):
    shift = chance.integers(22)
    wire = ((ROWS + COLUMNS + shift) % 22 < 4) | ((ROWS - COLUMNS + shift) % 22 < 4)
    return np.where(wire[..., None], 90, face)


def fog(face, chance):
    return cv2.GaussianBlur(face, (0, 0), 2) * 0.15 + 170 + chance.normal(0, 2, face.shape)


def frosted(face, chance):
    x, y = (np.float32(own + chance.normal(0, 4, own.shape)) for own in (COLUMNS, ROWS))
    return cv2.remap(face, x, y, cv2.INTER_LINEAR)


def scarf(face, chance):
    check = np.where(((ROWS // 7 + COLUMNS // 7) % 2)[..., None], (40, 40, 160), (200, 200, 200))
    return np.where((chance.integers(57, 64) < ROWS)[..., None], check, face)


def rain(face, chance):
    face = face.copy()
    for start in chance.integers(0, 112, (70, 2)):
        cv2.line(face, start.tolist(), np.add(start, (4, 16)).tolist(), (220, 220, 220))
    return cv2.GaussianBlur(face, (0, 0), 1)


def faxed(face, _):
    dots = Image.fromarray(cv2.resize(face, (56, 56))).convert("1").convert("RGB")
    return cv2.resize(np.array(dots), (112, 112))


def interlaced(face, chance):
    moved = np.roll(face, chance.integers(5, 10), axis=1)
    return np.where((ROWS // 2 % 2)[..., None], moved, face)


def hand(face, chance):
    centre, skin = chance.normal((56, 92), 3).astype(int), face[60:70, 25:40].mean(axis=(0, 1))
    return cv2.ellipse(face.copy(), centre.tolist(), (42, 26), 15, 0, 360, skin.tolist(), -1)


def night_vision(face, chance):
    small = cv2.resize(face[..., 2], (24, 24), interpolation=cv2.INTER_AREA)
    grey = cv2.resize(small + chance.normal(0, 14, small.shape), (112, 112))
    return grey[..., None] * (0.3, 1, 0.3)


def side_light(face, chance):
    return face * (2.2 * (COLUMNS / 112) ** 4)[..., None] + chance.normal(0, 4, face.shape)


def lost_blocks(face, chance):
    lost = cv2.resize(np.uint8(chance.random((7, 7)) < 0.35), (112, 112), interpolation=0)
    return np.where(lost[..., None], np.roll(face, (16, 16), (0, 1)), face)


def painted(face, chance):
    stripe = np.abs(COLUMNS - chance.normal(56, 2)) // 14 % 2
    return face * 0.45 + np.where(stripe[..., None], (140, 140, 140), (20, 20, 140))


def smoke(face, chance):
    thickness = cv2.resize(chance.uniform(0.4, 0.95, (5, 5)), (112, 112))[..., None]
    return face * (1 - thickness) + 150 * thickness


def blinds(face, chance):
    return face * np.where((ROWS + chance.integers(16)) % 16 < 8, 1, 0.25)[..., None]


def reflection(face, chance):
    return face * 0.55 + np.roll(face[::-1], chance.integers(-20, 20), axis=1) * 0.45


def zoomed(face, _):
    turns = (cv2.getRotationMatrix2D((56, 56), 0, scale) for scale in np.linspace(1, 1.4, 12))
    return np.mean([cv2.warpAffine(face, turn, (112, 112)) for turn in turns], axis=0)


def night_frame(photo, chance, light, blur, grain):
    """A whole photo, dim, blurred and grainy, as the bytes of a JPEG."""
    frame = light * cv2.GaussianBlur(photo, (0, 0), blur) + chance.normal(0, grain, photo.shape)
    return cv2.imencode(".jpg", np.uint8(frame.clip(0, 255)), [cv2.IMWRITE_JPEG_QUALITY, 75])[1]


NIGHTS = {"dusk": (0.4, 1.5, 7), "night": (0.3, 2, 10), "dark night": (0.22, 2.5, 9)}
# These served to choose how cautious the thresholds are.
KINDS = [fence, fog, frosted, scarf, rain, faxed]
KINDS += [interlaced, hand, night_vision, side_light, lost_blocks, painted]
# These served for nothing.
KINDS += [smoke, blinds, reflection, zoomed]

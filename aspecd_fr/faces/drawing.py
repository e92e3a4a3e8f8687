"""Drawing a search's boxes and names on its photo."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import cv2
import numpy as np

from aspecd_fr.faces.photos import Photo, Picture
from aspecd_fr.templates import Array

if TYPE_CHECKING:
    from aspecd_fr.gallery.results import Match

_GREEN, _ORANGE, _RED, _GREY = (80, 220, 80), (0, 165, 255), (90, 90, 255), (190, 190, 190)  # BGR
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MAX_RIVALS_SHOWN = 3


def draw(photo: Photo, matches: Iterable["Match"]) -> Array:
    """Draw what a search found in a photo, as `search --draw` does.

    A box is green for a named face, orange if someone else matches that face too, red for a face
    that matches nobody, and grey for one that is too poor to match.

    Args:
        photo: The photo that was searched: a path, encoded bytes, a BGR array or a PIL image.
            It is not changed.
        matches: The results of `Gallery.search` for that one photo.

    Returns:
        A new BGR array of the upright photo, for `cv2.imwrite` or `cv2.imshow`.

    Raises:
        PhotoError: The photo cannot be read.

    Example:
        >>> import cv2
        >>> drawn = aspecd_fr.draw("door.jpg", gallery.search("door.jpg"))
        >>> cv2.imwrite("door-named.jpg", drawn)
        True
    """
    boxed = [(match.box, match) for match in matches if match.box]
    clockwise_turns = boxed[0][1].rotation // 90 if boxed else 0
    pixels = np.rot90(Picture(photo).pixels(1)[0], -clockwise_turns).copy()
    for box, match in boxed:
        _draw_box(pixels, box, *_caption(match))
    return pixels


def _caption(match: "Match") -> tuple[list[str], tuple[int, int, int]]:
    """The lines of text for a face, and their colour."""
    if match.reason:
        return ["too poor"], _GREY
    if match.person is None:
        return ["unknown"], _RED
    rivals = [f"or {name}" for name in match.rivals[:_MAX_RIVALS_SHOWN]]
    if more := len(match.rivals) - len(rivals):
        rivals.append(f"or {more} more")
    return [match.person, *rivals], _ORANGE if rivals else _GREEN


def _draw_box(
    pixels: Array, box: tuple[int, ...], lines: list[str], colour: tuple[int, int, int]
) -> None:
    x1, y1, x2, y2 = box
    scale = max(0.45, (x2 - x1) / 180)  # text grows with the face, so that a crowd stays legible
    thickness = max(1, round(1.5 * scale))
    cv2.rectangle(pixels, (x1, y1), (x2, y2), colour, thickness + 1)
    sizes = [cv2.getTextSize(line, _FONT, scale, thickness)[0] for line in lines]
    margin = round(7 * scale)
    width = max(own for own, _ in sizes) + 2 * margin
    step = max(own for _, own in sizes) + 2 * margin
    # Under the box, but moved into the photo if it would run over an edge.
    left = max(0, min(x1, pixels.shape[1] - width))
    top = max(0, min(y2, pixels.shape[0] - step * len(lines)))
    cv2.rectangle(pixels, (left, top), (left + width, top + step * len(lines)), colour, cv2.FILLED)
    for number, line in enumerate(lines, 1):
        start = left + margin, top + number * step - margin
        cv2.putText(pixels, line, start, _FONT, scale, (0, 0, 0), thickness, cv2.LINE_AA)

"""Which face a photo is of, and whether it is good enough to match."""

import cv2
import numpy as np

from aspecd_fr.errors import PhotoError
from aspecd_fr.faces.detector import Detections
from aspecd_fr.templates import Array

MIN_FACE_WIDTH = 20
_MIN_DETAIL = 0.2  # below about this, blurred strangers begin to match each other
_MIN_CONTRAST = 3.0
_RIVAL_AREA, _RIVAL_AREA_BESIDE_CENTRAL = 0.5, 0.65  # of the largest face
_CENTRAL = 0.1
_EDGE = 0.04
_SHOULDER = 1 / 3  # of a face's width
_MOST_BYSTANDERS = 2


def main_face(found: Detections, chosen: int | None) -> int:
    """Return the index of the chosen face (counted from 1 at the left), or of the dominant one."""
    if chosen is not None:
        if not 1 <= chosen <= len(found):
            raise PhotoError(
                f"face {chosen} was chosen, but the photo shows {len(found)}", "no_such_face"
            )
        return chosen - 1
    size = np.array(found.size)
    corners = (found.boxes.reshape(-1, 2, 2) / size).clip(0, 1)
    areas = (corners[:, 1] - corners[:, 0]).prod(axis=1)
    off_centre = np.linalg.norm(corners.mean(axis=1) - 0.5, axis=1)
    rivals = np.flatnonzero(areas > _RIVAL_AREA * areas.max())
    main = int(rivals[np.argmin(off_centre[rivals])])
    others = rivals[rivals != main]
    if off_centre[main] < _CENTRAL and len(others) <= _MOST_BYSTANDERS:
        # A portrait's bystanders are smaller than its subject, or run into the edge of the frame.
        room = np.minimum(corners[others, 0], 1 - corners[others, 1])
        inside = room.min(axis=1) > _EDGE
        if len(others) == 1 and areas[others[0]] < areas[main]:
            # Two who pose together share the middle, and the frame leaves both their shoulders.
            inside &= room[:, 0] > _SHOULDER * (corners[others, 1, 0] - corners[others, 0, 0])
        others = others[inside & (areas[others] > _RIVAL_AREA_BESIDE_CENTRAL * areas[main])]
    if not len(others):
        return main
    raise PhotoError(
        f"ambiguous: {len(found)} faces, and none clearly dominates "
        f"(they count from 1 at the left to {len(found)})",
        "ambiguous",
    )


def flaw(box: Array, crop: Array) -> str | None:
    """Why a face cannot be matched safely. Poor faces of different people look alike."""
    width = box[2] - box[0]
    if width < MIN_FACE_WIDTH:
        return f"the face is too small: {width:.0f} pixels wide, and {MIN_FACE_WIDTH} are needed"
    detail, contrast = sharpness(crop)
    if contrast < _MIN_CONTRAST:
        return "the face is too dark or too faint"
    return "the face is too blurred" if detail < _MIN_DETAIL else None


def sharpness(crop: Array) -> tuple[float, float]:
    """Return the Laplacian's deviation over the contrast, and the contrast in grey levels."""
    grey = cv2.resize(
        cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY), (56, 56), interpolation=cv2.INTER_AREA
    )
    middle = grey[16:50, 13:43]
    contrast = float(cv2.meanStdDev(middle)[1][0, 0])
    edges = cv2.Laplacian(middle, cv2.CV_32F)[1:-1, 1:-1]
    return float(cv2.meanStdDev(edges)[1][0, 0]) / max(contrast, 1e-6), contrast

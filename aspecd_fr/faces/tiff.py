"""Finding the full image in a TIFF file, which may start with a thumbnail."""

import itertools
import math
from contextlib import suppress
from typing import NamedTuple

from PIL import ImageSequence
from PIL.TiffImagePlugin import TiffImageFile

from aspecd_fr.errors import PhotoError

_NEW_SUBFILE_TYPE, _SUBFILE_TYPE, _DNG_VERSION = 254, 255, 50706
_MAX_PAGES = 16  # that are looked through


class _Page(NamedTuple):
    number: int
    width: int
    height: int

    def is_shaped_like(self, other: "_Page") -> bool:
        return math.isclose(self.width * other.height, self.height * other.width, rel_tol=0.03)


def seek_full_image(image: TiffImageFile) -> None:
    """Go to the first page that is not a thumbnail, or refuse the file if there is none."""
    if _DNG_VERSION in image.tag_v2:
        raise PhotoError("this is a DNG raw file; export it as JPEG or TIFF", "not_a_photo")
    pages = []
    with suppress(Exception):  # Pillow cannot read every page, such as a camera's sensor data
        for page in itertools.islice(ImageSequence.Iterator(image), _MAX_PAGES):
            if not _is_marked_as_thumbnail(image):
                pages.append(_Page(page.tell(), *page.size))
    if not pages:
        raise PhotoError(
            "only the thumbnail of this TIFF or camera raw file can be read; export it as JPEG",
            "not_a_photo",
        )
    # Some programs do not mark a thumbnail, but it has the shape of a much larger page.
    first = pages[0]
    larger = [page for page in pages if page.is_shaped_like(first) and page.width > 2 * first.width]
    image.seek(max(larger, key=lambda page: page.width, default=first).number)


def _is_marked_as_thumbnail(image: TiffImageFile) -> bool:
    tags = image.tag_v2
    return bool(tags.get(_NEW_SUBFILE_TYPE, 0) & 1) or tags.get(_SUBFILE_TYPE) == 2

"""Decoding a photo into upright BGR pixels, at a reduced size where that is enough."""

import io
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

import cv2
import numpy as np
import pillow_heif
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from aspecd_fr.batching import chunks
from aspecd_fr.errors import PhotoError
from aspecd_fr.faces.photo_files import read_open_file, read_path
from aspecd_fr.faces.tiff import seek_full_image
from aspecd_fr.templates import Array

Photo: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes] | Array | Image.Image

MAX_PIXELS, MAX_SIDE = 170_000_000, 250_000
# The usual values of white in an array, each with the highest value that counts as overshoot.
_WHITES = (1, 8), (255, 400), (4095, 6000), (65535, 100_000)
_PIXELS_A_STRIP = 1 << 17
_END_OF_JPEG, _MOST_LOST = b"\xff\xd9", 0.4
_NEVER_SHRUNK_BELOW = 480  # a smaller overview would mostly mean decoding again for the face
# Pillow knows more, but some of its readers start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM")

pillow_heif.register_heif_opener()


def as_photos(photos: Photo | Iterable[Photo]) -> Iterable[Photo]:
    """Wrap a single photo in a list, and leave a collection of photos as it is."""
    if isinstance(photos, str | bytes | bytearray | memoryview | np.ndarray | dict) or hasattr(
        photos, "read"
    ):
        return [cast("Photo", photos)]
    return photos if isinstance(photos, Iterable) else [photos]


class Picture:
    """A photo that has been read but, until its pixels are wanted, not decoded."""

    def __init__(self, photo: Photo) -> None:
        self._decoded: dict[int, Array] = {}
        self._overviews: dict[int, tuple[Array, int]] = {}
        self._file: bytes | None = None
        self._cut_short = False
        if isinstance(photo, str | os.PathLike):
            self._file = read_path(Path(photo))
        elif isinstance(photo, bytes | bytearray | memoryview):
            self._file = bytes(photo)
        elif isinstance(photo, Image.Image):
            self._decoded[1] = _given_to_bgr(photo)
        elif isinstance(photo, np.ndarray):
            self._decoded[1] = _array_to_bgr(photo)
        elif hasattr(photo, "read"):
            self._file = read_open_file(photo)
        elif isinstance(photo, dict):
            raise PhotoError(
                "this is a Face, not a photo; pass it to enroll_templates or search_templates",
                "not_a_photo",
            )
        else:
            kind = type(photo).__name__
            raise PhotoError(
                f"a photo is a path, bytes, a file, a BGR array or a PIL image, not {kind}",
                "not_a_photo",
            )

    def content(self) -> bytes | memoryview:
        """The bytes to hash, so that a gallery can recognise the same photo later."""
        return self._decoded[1].data.cast("B") if self._file is None else self._file

    def pixel_count(self) -> int:
        """Read from the file's header, so that memory can be set aside before decoding."""
        if self._file is None:
            return self._decoded[1].size // 3
        image = self._open()
        _check_size(image.height, image.width)
        return image.height * image.width

    def overview(self, long_side: int) -> tuple[Array, int]:
        """The pixels at a long side of at least `long_side`, and the factor they were shrunk by."""
        if 1 in self._decoded:
            return self._decoded[1], 1
        if long_side not in self._overviews:
            image = self._open()
            shrink = max(image.size) / max(long_side, _NEVER_SHRUNK_BELOW)
            self._overviews[long_side] = self._decode(image, shrink)
        return self._overviews[long_side]

    def require_whole(self, part: Array | None = None) -> None:
        """Refuse a truncated JPEG if pixels are missing from `part`, or else from the photo."""
        if self._cut_short and _lost(next(iter(self._decoded.values())) if part is None else part):
            raise _cut_short()

    def pixels(self, shrink: float) -> tuple[Array, int]:
        """The pixels shrunk by a factor of at most `shrink`, and the actual factor."""
        usable = [factor for factor in self._decoded if factor <= max(shrink, 1)]
        if usable:
            return self._decoded[max(usable)], max(usable)
        return self._decode(self._open(), shrink)

    def _decode(self, image: Image.Image, shrink: float) -> tuple[Array, int]:
        # JPEG decodes at a half, a quarter or an eighth of its size in a fraction of the time.
        is_jpeg = image.format in ("JPEG", "MPO")
        factor = next(scale for scale in (8, 4, 2, 1) if scale <= max(shrink, 1)) if is_jpeg else 1
        if factor not in self._decoded:
            self._decoded[factor] = self._decode_jpeg(image, factor) if is_jpeg else _to_bgr(image)
        return self._decoded[factor], factor

    def _decode_jpeg(self, image: Image.Image, factor: int) -> Array:
        _check_size(image.height, image.width)
        # simplejpeg is quicker and leaves other threads free, but takes only ordinary files.
        with suppress(ValueError):
            if image.mode == "RGB" and _is_upright(image):
                width, height = (math.ceil(side / factor) for side in image.size)
                return np.asarray(
                    simplejpeg.decode_jpeg(self._file, "BGR", min_height=height, min_width=width)
                )
        if factor > 1:
            image.draft("RGB", (max(image.width // factor, 1), max(image.height // factor, 1)))
        try:
            return _to_bgr(image)
        except PhotoError as error:
            if self._cut_short or "truncated" not in str(error):
                raise
        self._cut_short = True
        pixels = self._decode_jpeg(self._open(), factor)
        if _lost(pixels) > _MOST_LOST:
            raise _cut_short()
        return pixels

    def _open(self) -> Image.Image:
        content = (self._file or b"") + (_END_OF_JPEG if self._cut_short else b"")
        try:
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if isinstance(image, TiffImageFile):
                seek_full_image(image)
            return image
        except UnidentifiedImageError:
            raise PhotoError("not a photo in a known format", "not_a_photo") from None
        except Image.DecompressionBombError:
            raise _too_many_pixels() from None
        except Exception as error:  # each of Pillow's readers fails in its own way
            raise _failure(error) from None


def _is_upright(image: Image.Image) -> bool:
    try:
        return bool(image.getexif().get(ExifTags.Base.Orientation, 1) == 1)
    except Exception:  # damaged EXIF data is reported when Pillow decodes the photo
        return False


def _too_many_pixels(limit: str = f"{MAX_PIXELS // 10**6} megapixels") -> PhotoError:
    return PhotoError(f"the photo is larger than the limit of {limit}", "too_large")


def _cut_short() -> PhotoError:
    return PhotoError("the photo is damaged: the file is cut short", "damaged_photo")


def _failure(error: Exception) -> Exception:
    if isinstance(error, PhotoError | MemoryError):
        return error
    if "memory" in str(error).lower():
        return MemoryError()
    return PhotoError(f"the photo is damaged: {error}", "damaged_photo")


def _lost(pixels: Array) -> float:
    """The share of flat grey, with which a JPEG decoder fills in what the file lacks."""
    grey = cv2.inRange(pixels, np.full(3, 128), np.full(3, 128))
    return cv2.countNonZero(cv2.erode(grey, np.ones((5, 5), np.uint8))) / grey.size


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise _too_many_pixels()
    if max(height, width) > MAX_SIDE:
        raise _too_many_pixels(f"{MAX_SIDE:,} pixels a side")


def _given_to_bgr(image: Image.Image) -> Array:
    """The caller's image is left as it is."""
    _check_size(image.height, image.width)
    try:
        return _to_bgr(ImageOps.exif_transpose(image))
    except Exception as error:
        raise _failure(error) from None


def _to_bgr(image: Image.Image) -> Array:
    _check_size(image.height, image.width)
    try:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
            return _array_to_bgr(np.asarray(image))
        return _copied(image)
    except Exception as error:
        raise _failure(error) from None


def _copied(image: Image.Image) -> Array:
    """Convert in strips that fit the processor's cache, which is faster and takes less memory."""
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    transparent = image.has_transparency_data
    for rows in chunks(image.height, max(1, _PIXELS_A_STRIP // image.width)):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        if transparent:
            bgra = cv2.cvtColor(np.asarray(strip.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
            pixels[rows] = _array_to_bgr(bgra)
        else:
            rgbx = (strip if strip.mode == "RGB" else strip.convert("RGB")).tobytes("raw", "RGBX")
            padded = np.frombuffer(rgbx, np.uint8).reshape(-1, image.width, 4)
            cv2.cvtColor(padded, cv2.COLOR_RGBA2BGR, pixels[rows])
    return pixels


def _array_to_bgr(pixels: Any) -> Array:
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    shaped = pixels.ndim in (2, 3) and channels in (1, 3, 4) and pixels.size
    if not shaped or pixels.dtype.kind not in "uif":
        raise PhotoError(
            f"an array of shape {pixels.shape} and type {pixels.dtype} is not a photo",
            "not_a_photo",
        )
    _check_size(*pixels.shape[:2])
    if pixels.dtype != np.uint8:
        pixels = _eight_bits(pixels)
    if channels == 1:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    if channels == 4:  # what a viewer does not show is not searched for faces
        pixels = np.where(pixels[..., 3:] == 0, np.uint8(255), pixels[..., :3])
    return np.ascontiguousarray(pixels)


def _eight_bits(pixels: Array) -> Array:
    """Resizing and sharpening overshoot black and white, so each usual range has some slack."""
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    brightest = float(values.max())
    white = next((white for white, most in _WHITES if brightest <= most), brightest)
    black = -1 if white == 1 and values.min() < -0.5 else 0
    values -= black
    values *= 255 / (white - black)
    return values.clip(0, 255, out=values).round(out=values).astype(np.uint8)

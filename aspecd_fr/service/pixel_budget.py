"""Limiting the pixels that are decoded at once. A PNG of 200 kB can hold 170 megapixels."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from PIL import Image

from aspecd_fr.errors import InputError, PhotoError
from aspecd_fr.faces.photos import Picture
from aspecd_fr.service.bodies import Upload

BUDGET, MAX_PER_REQUEST = 200_000_000, 400_000_000
SMALL = 1920 * 1080  # the number of threads is limit enough for these, so they never wait
_QUICK_TO_MEASURE = 256 << 10  # bytes; a larger file's headers could hold up the event loop


async def count_pixels(photos: Sequence[Upload]) -> int:
    quick = sum(len(photo.content) for photo in photos) <= _QUICK_TO_MEASURE
    pixels = _count(photos) if quick else await asyncio.to_thread(_count, photos)
    if pixels > MAX_PER_REQUEST:
        raise InputError(
            f"together, the photos are larger than the limit of {MAX_PER_REQUEST // 10**6} "
            "megapixels; send them in several requests",
            "too_large",
        )
    return pixels


def _count(photos: Sequence[Upload]) -> int:
    pixels = 0
    for photo in photos:
        with suppress(PhotoError):  # it is never decoded, and its result will say why
            pixels += Picture(photo.content).pixel_count()
    return pixels


class PixelBudget:
    """Requests get their pixels in order of arrival. One larger than the budget runs alone."""

    def __init__(self) -> None:
        # Blocks this large go straight back to the system. Each thread would keep its smaller ones.
        Image.core.set_block_size(64 << 20)  # type: ignore[attr-defined]
        self._free = BUDGET
        self._queue, self._released = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def reserve(self, pixels: int) -> AsyncIterator[None]:
        if pixels <= SMALL:
            yield
            return
        pixels = min(pixels, BUDGET)
        async with self._queue:
            while self._free < pixels:
                self._released.clear()
                await self._released.wait()
            self._free -= pixels
        try:
            yield
        finally:
            self._free += pixels
            self._released.set()

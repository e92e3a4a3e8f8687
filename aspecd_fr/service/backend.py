"""The gallery, and the threads that do the routes' work on it."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from aspecd_fr.batching import cores
from aspecd_fr.faces.engine import Job, load_engine_of
from aspecd_fr.files import StrPath
from aspecd_fr.gallery.gallery import Gallery
from aspecd_fr.gallery.results import Match
from aspecd_fr.service.bodies import Upload
from aspecd_fr.service.pixel_budget import SMALL, PixelBudget, count_pixels
from aspecd_fr.service.search_queue import SearchQueue
from aspecd_fr.verification import verify

T = TypeVar("T")


class Backend:
    def __init__(self, gallery: Gallery, pack: StrPath | None, device: str) -> None:
        self.gallery = gallery
        self.verify = partial(verify, modules=gallery.modules, pack=pack, device=device)
        self._engine = load_engine_of(gallery.modules.recogniser, pack, device, "the gallery is")
        self._budget = PixelBudget()
        # The extra thread keeps the cores busy while another waits for the interpreter's lock.
        self._searches = SearchQueue(self._search_batch, cores() + 1)
        # More threads than cores, so that a slow photo shares a core and holds nobody up. Changes
        # have their own threads, since they may wait for another process's lock.
        self._readers = ThreadPoolExecutor(cores() + 2, "reader")
        self._writers = ThreadPoolExecutor(cores(), "writer")

    def warm_up(self) -> None:
        """Check the key, run the models once and load the index."""
        self.gallery.search(np.zeros((480, 640, 3), np.uint8))
        self.gallery.load()

    async def search(self, photo: Upload, top: int, fmr: float | None) -> list[Match]:
        """Small photos are searched in batches. A large one would hold up the rest of its batch."""
        pixels = await count_pixels([photo])
        if pixels <= SMALL:
            return await asyncio.wrap_future(self._searches.submit(photo.content, top, fmr))
        work = partial(self.gallery.search, photo.content, top, fmr=fmr)
        return await self._run(self._readers, work, pixels)

    async def read(self, work: Callable[[], T], photos: Sequence[Upload] = ()) -> T:
        """Run work that changes nothing, once there is room to decode its photos."""
        return await self._run(self._readers, work, await count_pixels(photos))

    async def write(self, work: Callable[[], T], photos: Sequence[Upload] = ()) -> T:
        """Run work that changes the gallery, once there is room to decode its photos."""
        return await self._run(self._writers, work, await count_pixels(photos))

    def close(self) -> None:
        self._searches.close()
        for pool in (self._readers, self._writers):
            pool.shutdown(cancel_futures=True)

    async def _run(self, pool: Executor, work: Callable[[], T], pixels: int) -> T:
        async with self._budget.reserve(pixels):
            return await asyncio.wrap_future(pool.submit(work))

    def _search_batch(self, photos: list[bytes], top: int, fmr: float | None) -> list[list[Match]]:
        if len(photos) == 1:  # this way, its work is spread over any idle cores
            return [self.gallery.search(photos[0], top, fmr=fmr)]
        analyses = self._engine.analyse_batch([Job(photo, every_face=True) for photo in photos])
        return self.gallery.match_faces(analyses, top, fmr=fmr)

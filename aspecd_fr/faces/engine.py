"""Photos in, raw templates out, on every core.

The workers are threads. Decoding and inference release the interpreter's lock, and threads need
no `__main__` guard, work in notebooks, and cannot outlive their process.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from aspecd_fr.batching import batches, inference_threads, map_with_idle_workers, shrinking_batches
from aspecd_fr.errors import POOR_FACE, PhotoError
from aspecd_fr.faces.choice import flaw, main_face
from aspecd_fr.faces.detector import Detections, Detector, first_pixels, rotated
from aspecd_fr.faces.embedder import BATCHES, Embedder
from aspecd_fr.faces.pack_models import open_models
from aspecd_fr.faces.photos import Photo, Picture
from aspecd_fr.faces.runtime import choose_runtime, is_out_of_memory
from aspecd_fr.faces.scan import ParallelMap
from aspecd_fr.files import StrPath, keyed_digest
from aspecd_fr.packs import Recogniser, pack_name
from aspecd_fr.templates import Array, Matrix

_BATCH = 8
_BYTES_A_GROUP = 8 << 20


@dataclass(frozen=True)
class Job:
    """A photo, and which of its faces to embed."""

    photo: Photo
    face: int | None = None  # counted from 1 at the left; None is the main face
    every_face: bool = False
    key: bytes | None = None  # for the photo's digest, by which a gallery recognises it later
    known: Container[bytes] = ()  # digests of photos to skip
    alter: Callable[[Array], Array] | None = None  # edits the aligned crop after its quality check

    def digest(self, picture: Picture) -> bytes:
        return keyed_digest((self.key or b"") + str(self.face).encode(), picture.content())

    @property
    def detects_all(self) -> bool:
        """To count to the Nth face, none may be missed."""
        return self.every_face or self.face is not None


@dataclass
class Face:
    box: tuple[int, ...]
    flaw: str | None = None  # why it is too poor to match; it then has no template
    template: Matrix = field(default_factory=lambda: np.empty(0, np.float32), repr=False)


@dataclass
class Analysis:
    """What was found in one photo. With a `reason`, the photo gave nothing to match."""

    faces: list[Face] = field(default_factory=list)
    reason: str | None = None
    code: str | None = None  # the reason's, as in `PhotoError`
    digest: bytes = b""
    rotation: int = 0  # degrees clockwise that make the photo upright; boxes are in that photo


_Crops = list[tuple[Face, Array]]


class Engine:
    """A pack's detector and recogniser. Get one from `load_engine`; threads can share it."""

    def __init__(self, pack: str, runtime: str) -> None:
        self.runtime = runtime
        self._batch = max(_BATCH, BATCHES[runtime])
        detector, path, recogniser = open_models(pack, runtime)
        self.recogniser = Recogniser.of_file(path)
        self._detector = Detector(detector, runtime == "cuda")
        self._embedder = Embedder(path, recogniser, runtime)

    def analyse(self, jobs: Iterable[Job], workers: int | None = None) -> Iterator[Analysis]:
        """Yield an analysis for each job, in order. Only a few photos are in memory at a time."""
        workers = workers or inference_threads()
        remaining = iter(jobs)
        first = list(itertools.islice(remaining, 2))
        if len(first) < 2:  # in the caller's thread, where it waits behind nobody else's photos
            yield from self.analyse_batch(first, _on_idle_cores if workers > 1 else map)
            return
        pending: deque[Future[list[Analysis]]] = deque()
        ahead = 3 * workers if workers >= inference_threads() else workers - 1
        try:
            for batch in shrinking_batches(itertools.chain(first, remaining), self._batch, workers):
                pending.append(_pool(os.getpid()).submit(self.analyse_batch, batch))
                if len(pending) > ahead:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def analyse_batch(self, jobs: Sequence[Job], parallel_map: ParallelMap = map) -> list[Analysis]:
        """Analyse a few photos in the caller's thread.

        Each step is done for all of them before the next, since each model flushes the CPU's cache.
        """
        analyses = [Analysis() for _ in jobs]
        aligned: list[tuple[Analysis, _Crops]] = []
        for group in _decoded(jobs, analyses):
            detected = []
            for job, analysis, picture in group:
                with _recording_failure(analysis):
                    found = self._detector.detect(picture, job.detects_all, parallel_map)
                    detected.append((job, analysis, picture, found))
            for job, analysis, picture, found in detected:
                with _recording_failure(analysis):
                    aligned.append((analysis, self._crops(job, analysis, picture, found)))
        with _recording_failure(together := Analysis()):
            self._fill_templates([pair for _, crops in aligned for pair in crops], parallel_map)
        if together.reason:  # memory ran out, so find the photos that still fit on their own
            for analysis, crops in aligned:
                with _recording_failure(analysis):
                    self._fill_templates(crops, map)
        return analyses

    def embed(self, crops: list[Array], parallel_map: ParallelMap | None = None) -> list[Matrix]:
        """Return the raw templates of aligned BGR crops, by default using every idle core."""
        parts = list(batches(crops, self._batch))
        embedded = (parallel_map or _on_idle_cores)(self._embedder.embed, parts)
        return list(itertools.chain.from_iterable(embedded))

    def _fill_templates(self, crops: _Crops, parallel_map: ParallelMap) -> None:
        templates = self.embed([crop for _, crop in crops], parallel_map)
        for (face, _), template in zip(crops, templates, strict=True):
            face.template = template

    def _crops(self, job: Job, analysis: Analysis, picture: Picture, found: Detections) -> _Crops:
        if not len(found):
            picture.require_whole()
            raise PhotoError("no face found", "no_face")
        wanted = range(len(found)) if job.every_face else [main_face(found, job.face)]
        aligned = list(self._align(picture, found, wanted))
        if not job.every_face and aligned[0][0].flaw:
            raise PhotoError(aligned[0][0].flaw, POOR_FACE)
        analysis.faces, analysis.rotation = [face for face, _ in aligned], 90 * found.turns
        usable = [(face, crop) for face, crop in aligned if not face.flaw]
        return [(face, job.alter(crop) if job.alter else crop) for face, crop in usable]

    def _align(
        self, picture: Picture, found: Detections, wanted: Sequence[int]
    ) -> Iterator[tuple[Face, Array]]:
        narrowest = min(found.boxes[index, 2] - found.boxes[index, 0] for index in wanted)
        # A face takes up about 80% of its crop's width, so this loses none of the crop's detail.
        pixels, shrunk = picture.pixels(narrowest / (0.8 * self._embedder.description.height))
        pixels = rotated(pixels, found.turns)
        for index in wanted:
            box, landmarks = found.boxes[index], (found.landmarks[index] + 0.5) / shrunk - 0.5
            crop = self._embedder.align(pixels, box / shrunk, landmarks)
            picture.require_whole(crop)
            sides = zip(box.tolist(), 2 * found.size, strict=True)
            corners = tuple(round(min(max(side, 0), limit)) for side, limit in sides)
            yield Face(corners, flaw(box, crop)), crop


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits no threads."""
    return ThreadPoolExecutor(inference_threads(), "aspecd-fr")


def _on_idle_cores(work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return map_with_idle_workers(_pool(os.getpid()), work, items)


def _decoded(
    jobs: Sequence[Job], analyses: Sequence[Analysis]
) -> Iterator[list[tuple[Job, Analysis, Picture]]]:
    """Decode the photos that need work, in groups that take little memory."""
    group: list[tuple[Job, Analysis, Picture]] = []
    held = 0
    for job, analysis in zip(jobs, analyses, strict=True):
        with _recording_failure(analysis):
            picture = Picture(job.photo)
            if job.key is not None:
                analysis.digest = job.digest(picture)
                if analysis.digest in job.known:
                    continue
            pixels, shrunk = first_pixels(picture, job.detects_all)
            held += pixels.nbytes * shrunk**2  # a small face has it decoded again, in full
            group.append((job, analysis, picture))
        if held > _BYTES_A_GROUP:
            yield group
            group, held = [], 0
    yield group


@contextmanager
def _recording_failure(analysis: Analysis) -> Iterator[None]:
    """A photo that is bad, or too large for the memory, fails without ending its batch."""
    try:
        yield
    except PhotoError as error:
        analysis.reason, analysis.code = str(error), error.code
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        analysis.reason, analysis.code = "the photo needs more memory than is free", "out_of_memory"
        analysis.faces = []


_engines: dict[tuple[str, str], Engine] = {}
_engines_lock = threading.Lock()


def load_engine(pack: StrPath | None = None, device: str = "auto") -> Engine:
    """Return the engine for a pack and a device. Its models are loaded once in each process."""
    with _engines_lock:
        key = pack_name(pack), choose_runtime(device)
        if key not in _engines:
            _engines[key] = Engine(*key)
        return _engines[key]


def load_engine_of(recogniser: Recogniser, pack: StrPath | None, device: str, what: str) -> Engine:
    """Return an engine that runs `recogniser`, from `pack` or else from the recogniser's own pack.

    Raises:
        ModulesError: The pack holds another recogniser. The message starts with `what`.
    """
    engine = load_engine(pack or os.environ.get("ASPECD_FR_PACK") or recogniser.pack, device)
    recogniser.require_among([engine.recogniser], what)
    return engine

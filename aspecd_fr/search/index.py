"""The search engine's memory of a gallery, kept in step with it block by block."""

import os
import threading
from collections.abc import Callable
from datetime import date

from aspecd_fr.search.coded import CodedSearch
from aspecd_fr.search.codes import Coder
from aspecd_fr.search.exact import ExactSearch
from aspecd_fr.search.gpu import Gpu, find_gpu
from aspecd_fr.search.source import Hits, Source, Totals
from aspecd_fr.templates import Matrix

EXACT_UP_TO = 50_000  # people; past this, only codes are held in memory


class Index:
    """Threads search side by side. They wait for one another only to take up a change."""

    def __init__(self, source: Source, coder: Callable[[], Coder], device: str) -> None:
        self._source, self._coder, self._device = source, coder, device
        self._search: ExactSearch | CodedSearch = ExactSearch(source)
        self._gpu: Gpu | None = None
        self._seen: tuple[Totals, int] | None = None  # and on which day
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one held

    def refresh(self, state: Totals) -> None:
        """Take up all that was changed before `state` was read, and drop who has since expired."""
        if self._is_at(state):
            return
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            state, today = self._source.state(), date.today().toordinal()
            if self._is_at(state):
                return
            search, seen = self._search, self._seen
            exact = sum(state.counts.values()) <= EXACT_UP_TO
            gpu = self._gpu
            before = seen[0].block_stamps if seen else []
            # A gallery that has lost blocks has been swapped for an older copy.
            afresh = not seen or len(before) > len(state.block_stamps) or self._lost_gpu()
            if afresh or exact != isinstance(search, ExactSearch):
                gpu = None if exact else find_gpu(self._device)
                search, before = self._new_search(exact, gpu), []
            changed = {
                block: stamp
                for block, stamp in enumerate(state.block_stamps)
                if block >= len(before) or before[block] != stamp
            }
            search.update(changed, state.size, today)
            self._search, self._seen, self._gpu = search, (state, today), gpu

    def nearest(self, profile: int, probes: Matrix, top: int, floor: float = -1) -> list[Hits]:
        """For each probe, the `top` people of this profile who score at least `floor`."""
        return self._search.nearest(profile, probes, top, floor)

    def _is_at(self, state: Totals) -> bool:
        seen = None if self._lost_gpu() else self._seen
        return seen is not None and seen[0] is state and seen[1] == date.today().toordinal()

    def _lost_gpu(self) -> bool:
        """A forked child cannot use what its parent put on the GPU."""
        return self._gpu is not None and self._gpu.inherited

    def _new_search(self, exact: bool, gpu: Gpu | None) -> ExactSearch | CodedSearch:
        return ExactSearch(self._source) if exact else CodedSearch(self._source, self._coder(), gpu)

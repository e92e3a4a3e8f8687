"""Comparing faces with a gallery whose people have different profiles."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from aspecd_fr.batching import one_core
from aspecd_fr.errors import POOR_FACE, InputError, ModulesError, PhotoError
from aspecd_fr.gallery.calibration import Calibration
from aspecd_fr.gallery.consent import union
from aspecd_fr.gallery.opening import Opened
from aspecd_fr.gallery.results import Candidate, Duplicate, Match
from aspecd_fr.names import Profile
from aspecd_fr.progress import track
from aspecd_fr.protection.checking import marked_profile
from aspecd_fr.protection.protector import protect_rows, score_shifts
from aspecd_fr.search.index import Index
from aspecd_fr.stores.records import Record
from aspecd_fr.stores.state import State
from aspecd_fr.templates import Array, Matrix, Protected, unit
from aspecd_fr.thresholds.quality import TOO_POOR, UNJUDGEABLE
from aspecd_fr.thresholds.rates import SEARCH_FMR, checked_rate

MAX_TOP = 1000
_MANY_PROBES = 128  # for fewer, BLAS threads would only spin on the cores that scan or embed
_LOOKALIKES = 8  # of one record, in each profile


@dataclass(slots=True)
class _Hit:
    rarity: float  # scores of different profiles compete by how rarely an impostor reaches them
    person: str
    score: float
    threshold: float


class Matcher:
    def __init__(self, opened: Opened, calibration: Calibration, device: str) -> None:
        self._register, self._modules = opened.register, opened.modules
        self._calibration = calibration
        self._index = Index(opened.register, opened.coder, device)

    def search(self, probes: Array, top: int, fmr: float) -> list[Match]:
        with one_core() if len(probes) < _MANY_PROBES else nullcontext():
            return self._search(probes, top, fmr)

    @one_core()
    def verify(self, record: Record, probe: Array, fmr: float | None) -> tuple[float, float]:
        """The score of one probe against one person, and the threshold for it."""
        done = marked_profile(probe, self._modules)
        score = float(self._as_for(record.suppress, probe, done)[0] @ np.asarray(record.template))
        if (score_shift := float(score_shifts(self._modules, probe)[0])) > UNJUDGEABLE:
            raise PhotoError(TOO_POOR, POOR_FACE)
        threshold = self._modules.rates(record.suppress).to_verify(fmr, score_shift)
        return round(min(score, 1), 4), round(threshold, 4)

    def lookalikes(self, records: Sequence[Record], fmr: float = SEARCH_FMR) -> list[Duplicate]:
        """Each record, as `first`, with the others whom a search for it would name."""
        state, pairs = self.refreshed(), []
        for done in dict.fromkeys(record.suppress for record in records):
            own = [record for record in records if record.suppress == done]
            probes = Protected.mark(np.array([r.template for r in own]), self._modules.digest, done)
            for profile in state.counts:
                try:
                    protected = self._as_for(profile, probes, done)
                except ModulesError:  # the method cannot bring the two profiles together
                    continue
                floor = self._calibration.to_search(profile, state, fmr)
                found = self._index.nearest(state.number(profile), protected, _LOOKALIKES, floor)
                pairs += [
                    Duplicate(record.name, other, round(score, 4))
                    for row, (record, hits) in enumerate(zip(own, found, strict=True))
                    for other, score in hits
                    if other != record.name and self._clears(score, probes[[row]], profile, fmr)
                ]
        return pairs

    def duplicates(self, fmr: float) -> list[Duplicate]:
        """The likeliest first. Of a pair, `first` is the one who was enrolled first."""
        pairs: dict[frozenset[str], Duplicate] = {}
        pages = len(self._register.state().block_stamps)
        for page in track(self._register.pages(), "comparing", pages, "blocks"):
            for pair in self.lookalikes([r for r in page if not r.about.expired], fmr):
                pairs.setdefault(frozenset((pair.first, pair.second)), pair)
        return sorted(pairs.values(), key=lambda pair: -pair.score)

    def _search(self, probes: Array, top: int, fmr: float) -> list[Match]:
        state, done = self.refreshed(), marked_profile(probes, self._modules)
        ranked: list[list[_Hit]] = [[] for _ in range(len(probes))]
        crowdings = score_shifts(self._modules, probes).tolist()
        for profile in state.counts:
            curve = self._calibration.curve(profile, state)
            needed = {
                c: self._calibration.to_search(profile, state, fmr, c) for c in set(crowdings)
            }
            protected = self._as_for(profile, probes, done)
            found = self._index.nearest(state.number(profile), protected, top)
            for hits, own, score_shift in zip(found, ranked, crowdings, strict=True):
                threshold = needed[score_shift]
                scores = [score for _, score in hits]
                if len(state.counts) > 1:
                    scores = curve.rarity(np.array(scores)).tolist()
                own += [_Hit(r, *hit, threshold) for r, hit in zip(scores, hits, strict=True)]
        return [
            Match(reason=TOO_POOR, code=POOR_FACE)
            if score_shift > UNJUDGEABLE
            else _match(hits, top)
            for hits, score_shift in zip(ranked, crowdings, strict=True)
        ]

    def _clears(self, score: float, probe: Array, profile: Profile, fmr: float) -> bool:
        score_shift = float(score_shifts(self._modules, probe)[0])
        return score >= self._calibration.to_search(
            profile, self._register.state(), fmr, score_shift
        )

    def refreshed(self) -> State:
        state = self._register.state()
        self._index.refresh(state)
        return state

    def _as_for(self, profile: Profile, probes: Array, done: Profile) -> Matrix:
        """A probe that hides more than a person does is compared on what the two share."""
        shared = union(self._modules, done, profile)
        if shared == done and getattr(probes, "modules", None) == self._modules.digest:
            return unit(probes)
        return np.asarray(protect_rows(self._modules, probes, shared))


def checked_search(top: int, fmr: float | None) -> tuple[int, float]:
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"top must be between 1 and {MAX_TOP}, not {top}")
    return top, checked_rate(fmr, SEARCH_FMR)


def _match(hits: list[_Hit], top: int) -> Match:
    if not hits:
        return Match()
    hits.sort(key=lambda hit: -hit.rarity)
    best = hits[0]
    candidates: dict[str, Candidate] = {}
    for hit in hits:  # someone tightened between two look-ups shows under both profiles
        candidates.setdefault(hit.person, Candidate(hit.person, round(hit.score, 4)))
    threshold = round(best.threshold, 4)
    person = best.person if candidates[best.person].score >= threshold else None
    return Match(person=person, candidates=tuple(candidates.values())[:top], threshold=threshold)

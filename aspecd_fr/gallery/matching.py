"""Comparing faces with a gallery whose people have different profiles."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from aspecd_fr.batching import chunks, one_core
from aspecd_fr.errors import POOR_FACE, InputError, ModulesError, PhotoError
from aspecd_fr.gallery.consent import union
from aspecd_fr.gallery.naming import Fits, assign_names
from aspecd_fr.gallery.opening import OpenGallery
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

if TYPE_CHECKING:
    from aspecd_fr.faces.engine import Analysis

MAX_TOP = 1000
_RIVALS = 4  # are looked for, even if fewer candidates are wanted
_MANY_PROBES = 128  # for fewer, BLAS threads would only spin on the cores that scan or embed
_LOOKALIKES = 8  # of one record, in each profile


@dataclass(slots=True)
class _Hit:
    rarity: float  # scores of different profiles compete by how rarely an impostor reaches them
    person: str
    score: float
    threshold: float


class Matcher:
    def __init__(self, gallery: OpenGallery, device: str) -> None:
        self._register, self._modules = gallery.register, gallery.modules
        self._calibration = gallery.calibration
        self._index = Index(gallery.register, gallery.coder, device)

    def search_rows(self, probes: Array, top: int, fmr: float) -> list[Match]:
        """A result for each probe, whatever the others show."""
        return [
            _match(hits, top, next(iter(_fits(hits)), None), row)
            for part in chunks(len(probes), 256)
            for row, hits in enumerate(self._hits(probes[part], top, fmr), part.start)
        ]

    def search_photos(
        self, photos: Sequence["Analysis"], top: int, fmr: float
    ) -> list[list[Match]]:
        """For each photo, a result for each face. All the faces are searched for together."""
        probes = [face.template for photo in photos for face in photo.faces if not face.flaw]
        found, results = iter(self._hits(np.array(probes), top, fmr) if probes else ()), []
        for photo in photos:
            ranked = [[] if face.flaw else next(found) for face in photo.faces]
            names = assign_names([_fits(hits) for hits in ranked])
            matches = [
                replace(
                    Match(reason=face.flaw, code=POOR_FACE)
                    if face.flaw
                    else _match(hits, top, name),
                    box=face.box,
                    rotation=getattr(photo, "rotation", 0),
                )
                for face, hits, name in zip(photo.faces, ranked, names, strict=True)
            ]
            results.append(matches or [Match(reason=photo.reason, code=photo.code)])
        return results

    @one_core()
    def verify(self, record: Record, probe: Array, fmr: float | None) -> tuple[float, float]:
        """The score of one probe against one person, and the threshold for it."""
        suppressed = marked_profile(probe, self._modules)
        score = float(
            self._as_for(record.suppress, probe, suppressed)[0] @ np.asarray(record.template)
        )
        if (score_shift := float(score_shifts(self._modules, probe)[0])) > UNJUDGEABLE:
            raise PhotoError(TOO_POOR, POOR_FACE)
        threshold = self._modules.rates(record.suppress).to_verify(fmr, score_shift)
        return round(min(score, 1), 4), round(threshold, 4)

    @one_core()
    def closest_lookalikes(self, records: Sequence[Record]) -> dict[str, str]:
        """For each of these people who resembles someone else, whom they resemble most."""
        pairs = self._lookalikes(records, SEARCH_FMR) if records else []
        return {pair.first: pair.second for pair in sorted(pairs, key=lambda pair: pair.score)}

    def _lookalikes(self, records: Sequence[Record], fmr: float) -> list[Duplicate]:
        """Each record, as `first`, with the others whom a search for it would name."""
        state, pairs = self.refreshed(), []
        for suppressed in dict.fromkeys(record.suppress for record in records):
            own = [record for record in records if record.suppress == suppressed]
            probes = Protected.mark(
                np.array([r.template for r in own]), self._modules.digest, suppressed
            )
            for profile in state.counts:
                try:
                    protected = self._as_for(profile, probes, suppressed)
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
            for pair in self._lookalikes([r for r in page if not r.about.expired], fmr):
                pairs.setdefault(frozenset((pair.first, pair.second)), pair)
        return sorted(pairs.values(), key=lambda pair: -pair.score)

    def _hits(self, probes: Array, top: int, fmr: float) -> list[list[_Hit] | None]:
        """Each probe's nearest people, best first, or None if its face is too poor to judge."""
        with one_core() if len(probes) < _MANY_PROBES else nullcontext():
            state, suppressed = self.refreshed(), marked_profile(probes, self._modules)
            ranked: list[list[_Hit]] = [[] for _ in range(len(probes))]
            shifts = score_shifts(self._modules, probes).tolist()
            for profile in state.counts:
                curve = self._calibration.curve(profile, state)
                needed = {
                    s: self._calibration.to_search(profile, state, fmr, s) for s in set(shifts)
                }
                protected = self._as_for(profile, probes, suppressed)
                found = self._index.nearest(state.number(profile), protected, max(top, _RIVALS + 1))
                for hits, own, shift in zip(found, ranked, shifts, strict=True):
                    scores = [score for _, score in hits]
                    rarities = (
                        curve.rarity(np.array(scores)).tolist() if len(state.counts) > 1 else scores
                    )
                    own += [
                        _Hit(rarity, person, round(score, 4), round(needed[shift], 4))
                        for rarity, (person, score) in zip(rarities, hits, strict=True)
                    ]
        return [
            None if shift > UNJUDGEABLE else sorted(hits, key=lambda hit: -hit.rarity)
            for hits, shift in zip(ranked, shifts, strict=True)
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

    def _as_for(self, profile: Profile, probes: Array, suppressed: Profile) -> Matrix:
        """A probe that hides more than a person does is compared on what the two share."""
        shared = union(self._modules, suppressed, profile)
        if shared == suppressed and getattr(probes, "modules", None) == self._modules.digest:
            return unit(probes)
        return np.asarray(protect_rows(self._modules, probes, shared))


def checked_search(top: int, fmr: float | None) -> tuple[int, float]:
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"top must be between 1 and {MAX_TOP}, not {top}")
    return top, checked_rate(fmr, SEARCH_FMR)


def _fits(hits: list[_Hit] | None) -> Fits:
    return {hit.person: hit.score for hit in hits or () if hit.score >= hit.threshold}


def _match(hits: list[_Hit] | None, top: int, person: str | None, row: int | None = None) -> Match:
    if hits is None:
        return Match(row=row, reason=TOO_POOR, code=POOR_FACE)
    # Someone who was tightened between two look-ups shows under both profiles.
    candidates = {hit.person: Candidate(hit.person, hit.score) for hit in hits}
    return Match(
        row=row,
        person=person,
        candidates=tuple(candidates.values())[:top],
        threshold=hits[0].threshold if hits else None,
        rivals=tuple(name for name in _fits(hits) if name != person),
    )

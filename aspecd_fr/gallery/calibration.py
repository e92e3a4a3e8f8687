"""A gallery's thresholds: the modules' own, raised if its people are more alike."""

import json

import numpy as np

from aspecd_fr.names import Profile
from aspecd_fr.numeric.people import distinct_people
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.stores.register import Register
from aspecd_fr.stores.state import State
from aspecd_fr.thresholds.impostors import impostor_curve, score_counts
from aspecd_fr.thresholds.rates import Curve, lifted

MIN_PEOPLE = 100
# A few hundred people say little about rare scores, so this many always count as alike.
_MAYBE_ALIKE = 50
_SAMPLE = 3000
_TURNOVER = 0.1  # measure again once this share of a profile's templates has come or gone

_Measured = tuple[int, Curve]  # the turnover at the time, and the curve that searches use


class Calibration:
    def __init__(self, register: Register, modules: ModuleSet) -> None:
        self._register, self._modules = register, modules
        self._measured: dict[Profile, _Measured] = {}

    def to_search(
        self, profile: Profile, state: State, fmr: float, score_shift: float = 0
    ) -> float:
        """A search meets everyone, so each pair gets its share of the rate."""
        everyone, rates = max(state.everyone, 1), self._modules.rates(profile)
        floor = rates.alike.threshold(fmr / min(everyone, _MAYBE_ALIKE))
        ordinary = max(floor, rates.impostors.threshold(fmr / everyone))
        # What the gallery measured already holds its own people's score shift.
        measured = self.curve(profile, state).threshold(fmr / everyone)
        return max(lifted(ordinary, score_shift), measured)

    def curve(self, profile: Profile, state: State) -> Curve:
        """What impostors score against the people who have this profile."""
        if state.counts.get(profile, 0) < MIN_PEOPLE:
            # Too few to measure may still be all of one gender and ethnicity.
            return self._modules.rates(profile).alike
        if not _current(self._measured.get(profile), profile, state):
            stored = self._stored().get(profile)
            fresh = stored if _current(stored, profile, state) else None
            turnover = state.turnover[state.number(profile)]
            self._measured[profile] = fresh or (turnover, self._measure(profile))
        return self._measured[profile][1]

    def save(self) -> None:
        """Spare each later reader the measuring."""
        state = self._register.state()
        large = [profile for profile, people in state.counts.items() if people >= MIN_PEOPLE]
        stored = self._stored() if large else {}
        if all(_current(stored.get(profile), profile, state) for profile in large):
            return
        scores = {profile: self.curve(profile, state).scores for profile in large}
        # In one setting, since the names of several would show a sealed gallery's profiles.
        entries = {",".join(p): [self._measured[p][0], own] for p, own in scores.items()}
        with self._register.writing():
            self._register.settings["calibration"] = json.dumps(entries).encode()

    def _stored(self) -> dict[Profile, _Measured]:
        entries = json.loads(self._register.setting("calibration") or "{}")
        return {
            tuple(profile.split(",")): (turnover, Curve(tuple(scores)))
            for profile, (turnover, scores) in entries.items()
        }

    def _measure(self, profile: Profile) -> Curve:
        rates, templates = self._modules.rates(profile), self._register.sample(profile, _SAMPLE)
        templates = templates[distinct_people(templates)]
        if len(templates) < MIN_PEOPLE // 2:
            return rates.alike
        counts = score_counts(templates, np.arange(len(templates)))[0]
        return rates.impostors.at_least(impostor_curve(counts))


def _current(measured: _Measured | None, profile: Profile, state: State) -> bool:
    if measured is None:
        return False
    turnover = abs(state.turnover[state.number(profile)] - measured[0])
    return turnover <= _TURNOVER * state.counts[profile]

"""A method's modules for one recogniser, with their thresholds and, if they have one, their key."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from aspecd_fr.errors import AspecdError, InputError, ModulesError, SecretKeyError
from aspecd_fr.methods.contract import Method, Module, Nested, Recognising, Upgrading, version_of
from aspecd_fr.methods.registry import find_method
from aspecd_fr.names import PRIVACIES, Profile
from aspecd_fr.packs import Recogniser
from aspecd_fr.protection.guards import Guards
from aspecd_fr.protection.keys import Key
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.thresholds.rates import Rates

_NO_KEY = "these templates need the key that they were made with"
LEAKS = (
    "were fitted to so few people that those people's attributes can be read from their protected "
    "templates; use the shipped modules, or train on more people, and enrol the photos again"
)


@dataclass(frozen=True)
class FittedProfile:
    arrays: Mapping[str, Array]
    rates: Rates


@dataclass(frozen=True)
class Level:
    """The fields of a `ModuleSet` that differ from one level of privacy to another."""

    profiles: Mapping[Profile, FittedProfile]
    principal_axes: Array
    guards: Guards


@dataclass(frozen=True)
class Lock:
    """What is stored of a key."""

    fingerprint: str
    axes: Array | None  # None after a change of level, until the key is given


@dataclass(frozen=True, eq=False)
class ModuleSet:
    method: str
    version: int  # of the method, when it fitted these
    ordered: bool
    recogniser: Recogniser
    length: int  # of a template
    profiles: Mapping[Profile, FittedProfile]
    raw_rates: Rates  # of unprotected templates, to translate an app's old threshold
    principal_axes: Array  # where protected templates vary, as columns scaled by their deviation
    guards: Guards = field(default_factory=Guards)
    privacy: str = "standard"
    other_levels: Mapping[str, Level] = field(default_factory=dict)
    default: Profile | None = None  # the profile of a saved `Protector`
    fitted_on: tuple[int, ...] = ()  # see `LabelledTemplates.fingerprint`
    leaks: bool = False  # see `LEAKS`
    lock: Lock | None = None
    key: Key | None = None  # in memory only

    def profile(self, attributes: Iterable[str]) -> Profile:
        """The profile that suppresses exactly these attributes."""
        profile = tuple(attributes if self.ordered else sorted(attributes))
        if profile and profile not in self.profiles:
            known = dict.fromkeys(name for fitted in self.profiles for name in fitted)
            raise ModulesError(
                f"the {self.method} modules for {self.recogniser.name} cannot suppress "
                f"{','.join(profile)} (they know {', '.join(known)}); check the spelling, or make "
                "modules with: aspecd-fr train RAW.npy --labels L.csv "
                f"--suppress {','.join(profile)} --out DIR",
                code="unknown_attribute",
            )
        return profile

    @property
    def strictest(self) -> Profile:
        return max(self.profiles, key=len)

    @property
    def levels(self) -> dict[str, Level]:
        """Every level of privacy that these modules hold, from the weakest."""
        own = Level(self.profiles, self.principal_axes, self.guards)
        held = {**self.other_levels, self.privacy: own}
        return {privacy: held[privacy] for privacy in PRIVACIES if privacy in held}

    @property
    def privacies(self) -> tuple[str, ...]:
        return tuple(self.levels)

    def at_privacy(self, privacy: str) -> "ModuleSet":
        """The same modules and key at another level, which has its own digest and thresholds."""
        if privacy == self.privacy:
            return self
        if privacy not in PRIVACIES:
            raise InputError(f"privacy is light, standard or strong, not {privacy!r}")
        if privacy not in self.other_levels:
            raise ModulesError(
                f"these {self.method} modules have no {privacy} level of privacy, only "
                f"{' and '.join(self.levels)}; another level needs other modules, and the photos "
                "or the raw templates",
                code="no_such_level",
            )
        if privacy not in self._moved:
            others = self.levels
            moved = replace(self, **vars(others.pop(privacy)), privacy=privacy, other_levels=others)
            if self.key:
                moved = moved.locked(self.key)
            elif self.lock:
                moved = replace(moved, lock=Lock(self.lock.fingerprint, None))
            self._moved[privacy] = moved
        return self._moved[privacy]

    def strengthened(self, rows: Matrix, profile: Profile, stronger: "ModuleSet") -> Matrix:
        """Stored templates of these modules, as templates of `stronger` and under its key.

        The rows may have been balanced or fused. Those of the empty profile only change key.
        """
        if PRIVACIES.index(stronger.privacy) < PRIVACIES.index(self.privacy):
            raise InputError(
                f"templates of {self.privacy} privacy cannot be moved to {stronger.privacy}, "
                "which is weaker; that needs the photos or the raw templates",
                code="cannot_loosen",
            )
        if self.at_privacy(stronger.privacy).keyless_digest != stronger.keyless_digest:
            raise ModulesError("these templates were protected by other modules", "other_modules")
        rows = self.rotated(unit(rows), back=True)
        if profile and stronger.privacy != self.privacy:
            module = stronger.module(profile)
            if not isinstance(module, Nested):
                raise ModulesError(
                    f"the method {self.method} cannot move protected templates to another level "
                    "of privacy; it needs the photos or the raw templates",
                    code="cannot_strengthen",
                )
            rows = unit(module.truncate(rows))
        return stronger.rotated(rows)

    def module(self, profile: Profile) -> Module:
        """It knows nothing of the key: see `rotated`."""
        if profile not in self._modules:
            self._modules[profile] = self._load(profile)
        return self._modules[profile]

    def rates(self, profile: Profile) -> Rates:
        return self.profiles[profile].rates if profile else self.raw_rates

    @cached_property
    def recognising(self) -> dict[Profile, Recognising]:
        """Every profile's module, if the method can tell its own output by the values."""
        if not isinstance(self.module(self.strictest), Recognising):
            return {}
        return {profile: cast("Recognising", self.module(profile)) for profile in self.profiles}

    @property
    def axes(self) -> Array:
        """`principal_axes` for stored templates, in a form that may be stored beside them."""
        if self.lock is None:
            return self.principal_axes
        if self.lock.axes is None:
            raise SecretKeyError(_NO_KEY, "no_key")
        return self.lock.axes

    def locked(self, key: Key | None) -> "ModuleSet":
        """The same modules under this key instead, or under none."""
        lock = Lock(key.fingerprint, key.disguised(self.principal_axes)) if key else None
        return replace(self, lock=lock, key=key)

    def unlocked(self, key: Key | None, what: str) -> "ModuleSet":
        """With the key that `what` was made with. Without one, it can still be listed or copied."""
        if key is None:
            return self
        if self.lock is None:
            raise SecretKeyError(f"a key was given, but {what} was made without one", "no_lock")
        if self.lock.fingerprint != key.fingerprint:
            raise SecretKeyError(f"{what} was made with another key", "wrong_key")
        return self.locked(key) if self.lock.axes is None else replace(self, key=key)

    def require_safe(self) -> None:
        """For anything new."""
        if self.leaks:
            raise ModulesError(f"these modules {LEAKS}", "leaking_modules")

    def require_key(self) -> None:
        if self.lock and not self.key:
            raise SecretKeyError(_NO_KEY, "no_key")

    def rotated(self, rows: Matrix, back: bool = False) -> Matrix:
        self.require_key()
        if self.key is None:
            return rows
        rotation = self.key.rotation(self.length)
        return np.asarray(rows @ (rotation.T if back else rotation))

    @cached_property
    def keyless_digest(self) -> str:
        described = [self.method, self.recogniser.digest, sorted(self.array_keys.items())]
        return _digest(described if self.version == 1 else [*described, self.version])

    @cached_property
    def digest(self) -> str:
        """Equal for modules whose templates are interchangeable."""
        own = self.keyless_digest
        return _digest([own, self.lock.fingerprint]) if self.lock else own

    @cached_property
    def array_keys(self) -> dict[Profile, dict[str, str]]:
        distinct = {id(a): a for fitted in self.profiles.values() for a in fitted.arrays.values()}
        keys = {identity: content_key(array) for identity, array in distinct.items()}
        return {
            profile: {name: keys[id(array)] for name, array in sorted(fitted.arrays.items())}
            for profile, fitted in self.profiles.items()
        }

    @cached_property
    def _method(self) -> Method:
        return find_method(self.method)

    @cached_property
    def _modules(self) -> dict[Profile, Module]:
        return {}

    @cached_property
    def _moved(self) -> dict[str, "ModuleSet"]:
        return {}

    def _load(self, profile: Profile) -> Module:
        method, arrays = self._method, self.profiles[profile].arrays
        trial = unit(np.cos(np.outer([1, 2], np.arange(self.length) ** 2)))
        try:
            if self.version == version_of(method):
                module = method.load(arrays)
            elif self.version < version_of(method) and isinstance(method, Upgrading):
                module = method.load_earlier(arrays, self.version)
            else:
                raise ModulesError(
                    f"these modules are of version {self.version} of {self.method}, which the "
                    f"installed version {version_of(method)} cannot apply",
                    code="other_version",
                )
            output = module(trial)
            if output.shape != trial.shape or not np.isfinite(output).all() or not output.any():
                raise ValueError("its output is not a template")
        except AspecdError:
            raise
        except Exception as error:
            raise ModulesError(
                f"the module for {','.join(profile)} is malformed: {error!r}"
            ) from None
        return module


def content_key(array: Array) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.tobytes())
    return digest.hexdigest()[:24]


def _digest(described: object) -> str:
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]

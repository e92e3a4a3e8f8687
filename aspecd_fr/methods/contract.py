"""The interface that a protection method implements."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from aspecd_fr.templates import Array, Matrix

Posteriors = dict[str, Matrix]  # by attribute: how likely each class is, a row a template


@dataclass(frozen=True, eq=False)
class LabelledTemplates:
    """The faces that a method is fitted to. Every array has one entry for each template.

    Attributes:
        templates: Raw templates of unit length, one a row.
        people: The id of each row's person.
        labels: For each attribute, each row's class. A blank one is unknown.
        sources: The data set or folder that each row is from.
        damage: How each row's photo was spoilt on purpose, or blank. A spoilt row has no labels.

    Example:
        >>> faces = aspecd_fr.LabelledTemplates(
        ...     templates=np.eye(3, 512, dtype=np.float32),
        ...     people=np.array(["a", "a", "b"]),
        ...     labels={"gender": np.array(["female", "female", ""])},
        ...     sources=np.array(["staff"] * 3),
        ... )
        >>> len(faces), faces.size, faces.labelled("gender")[1].tolist()
        (3, 2, [0, 0])
    """

    templates: Matrix
    people: Array
    labels: Mapping[str, Array]
    sources: Array
    damage: Array = field(default_factory=lambda: np.array([""]))

    def __post_init__(self) -> None:
        object.__setattr__(self, "damage", np.broadcast_to(self.damage, len(self)))

    def __len__(self) -> int:
        return len(self.templates)

    @property
    def size(self) -> int:
        """How many people there are."""
        return len(np.unique(self.people))

    def take(self, rows: Array) -> "LabelledTemplates":
        """Only these `rows`, which are given by number or as a mask."""
        labels = {name: column[rows] for name, column in self.labels.items()}
        return LabelledTemplates(
            self.templates[rows], self.people[rows], labels, self.sources[rows], self.damage[rows]
        )

    def undamaged(self) -> "LabelledTemplates":
        """Only the rows whose photos were not spoilt."""
        return self.take(self.damage == "")

    def thinned(self, total: int = 60_000) -> "LabelledTemplates":
        """Every spoilt row, and of the others at most an even share of `total` from each source."""
        keep, sources = self.damage != "", np.unique(self.sources)
        for source in sources:
            rows = np.flatnonzero((self.sources == source) & (self.damage == ""))
            keep[np.random.default_rng(0).permutation(rows)[: total // len(sources)]] = True
        return self.take(keep)

    def kinds(self) -> Array:
        """Equal for rows whose strangers may be unusually alike: of one source, damage and age."""
        kinds = np.char.add(np.char.add(self.sources, "/"), self.damage)
        return np.asarray(np.char.add(kinds, self.labels.get("age", "")))

    def fingerprint(self, count: int | None = 8192) -> tuple[int, ...]:
        """Checksums of `count` rows or all, by which an audit notices the photos of a fit.

        Each is of 32 signs only, so that most survive embedding the photo on another machine.
        """
        rows = self.templates[:: -(-len(self) // count) if count else 1]
        return tuple(zlib.crc32(np.packbits(row[:32] > 0).tobytes()) for row in rows)

    def labelled(self, attribute: str) -> tuple[Matrix, Array]:
        """The templates whose `attribute` is known, and their classes numbered from 0."""
        known = self.labels[attribute] != ""
        classes = np.unique(self.labels[attribute][known], return_inverse=True)[1]
        return self.templates[known], classes


@dataclass(frozen=True)
class FitOptions:
    """What a method's `fit` is told beside the faces.

    Attributes:
        seed: For anything random. The same seed must give the same module.
        device: "cpu" or "cuda".
        strength: The method's one dial. A higher one hides more, and misses more genuine pairs.
        previous: A module of an earlier version of the method, which the new one replaces. The
            method may ignore it, or keep its own templates comparable with that module's.

    Example:
        >>> aspecd_fr.FitOptions(strength=2).strength
        2
    """

    seed: int = 0
    device: str = "cpu"
    strength: float = 1.0
    previous: "Module | None" = None


class Module(Protocol):
    def __call__(self, templates: Matrix) -> Matrix:
        """Protect rows of unit length, each on its own. The caller normalises the result."""

    def arrays(self) -> dict[str, Array]:
        """All that `Method.load` needs to make this module again."""


@runtime_checkable
class Tightening(Protocol):
    """What a module adds so that a person's consent can change without their photos."""

    def tighten(self, templates: Matrix, weaker: Module) -> Matrix:
        """Take what the module `weaker` has protected on to this module's profile."""


@runtime_checkable
class Nested(Protocol):
    """What a module adds when one fit holds every level of privacy."""

    def at_privacy(self, privacy: str) -> Module:
        """The module for the same profile at this level."""

    def truncate(self, templates: Matrix) -> Matrix:
        """Take templates of the same profile at a weaker level to this module's level."""


@runtime_checkable
class Recognising(Protocol):
    """What a module adds so that its output is known even after the mark has been lost."""

    def made(self, templates: Matrix) -> Array:
        """For each row of unit length, whether it has at least this module's profile."""


@runtime_checkable
class Classifying(Protocol):
    """What a module adds so that people who are stored together can be balanced."""

    shared_span: Matrix  # orthonormal rows: where all profiles hold the identity alike
    classes: dict[str, tuple[str, ...]]

    def guessing(self, templates: Matrix) -> tuple[Matrix, Posteriors]:
        """The protected rows, and for each attribute the probability of each class."""


class Method(Protocol):
    """One instance fits every profile of a training run, so it can share work between them.

    With the class attribute `ordered = True`, each order of the attributes is its own profile.
    Raise the class attribute `version`, which is 1 if absent, whenever stored arrays would give
    another result. `people_needed(length)` says from how many people a fit is safe for them.
    """

    def fit(self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions) -> Module:
        """Raise `InputError` for attributes that the method cannot suppress."""

    def load(self, arrays: Mapping[str, Array]) -> Module: ...


@runtime_checkable
class Upgrading(Protocol):
    """What a method adds so that the modules of its earlier versions still open."""

    def load_earlier(self, arrays: Mapping[str, Array], version: int) -> Module: ...


@runtime_checkable
class Extending(Protocol):
    """What a method adds so that a few hundred people can teach it a new attribute."""

    def extend(self, base: Module, faces: LabelledTemplates, suppress: Sequence[str]) -> Module:
        """`faces` are labelled with the new attributes only."""


def version_of(method: Method) -> int:
    return int(getattr(method, "version", 1))

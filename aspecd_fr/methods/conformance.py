"""The check that a plugin's method must pass."""

import numpy as np
import safetensors.numpy

from aspecd_fr.methods.contract import FitOptions, LabelledTemplates, Method, Nested, Tightening
from aspecd_fr.methods.registry import find_method
from aspecd_fr.templates import Matrix, unit

_READABLE = 0.9


def check_method(method: str | type[Method]) -> None:
    """Fit a protection method to made-up faces, and check that it keeps the plugin contract.

    Args:
        method: The name of an installed method, or its class.

    Raises:
        AssertionError: The method breaks a rule, which the message names.

    Example:
        >>> aspecd_fr.check_method("transport")
    """

    def fresh() -> Method:
        return find_method(method) if isinstance(method, str) else method()

    faces, probes = _made_up_faces(0, people=300), _made_up_faces(1, people=60)
    untouched = faces.templates.copy(), probes.templates.copy()
    first = fresh()
    module = first.fit(faces, ["gender"], FitOptions())
    output = module(probes.templates)
    _require(output.shape == probes.templates.shape, "a module must keep the shape of its input")
    _require(
        np.isfinite(output).all() and output.any(axis=1).all(), "rows must be finite, not zero"
    )
    _require(
        all(map(np.array_equal, untouched, (faces.templates, probes.templates))),
        "fitting and protecting must not change their input",
    )
    _require(not _same(output, probes.templates), "a module must change the templates")
    _require(_same(output, module(probes.templates)), "protection must be deterministic")
    alone = np.vstack([module(row[None]) for row in probes.templates[:8]])
    _require(_same(output[:8], alone), "a row's result must not depend on the rows beside it")
    arrays = module.arrays()
    _require(all(a.dtype.kind in "fiub" for a in arrays.values()), "arrays must hold numbers only")
    stored = safetensors.numpy.save({name: np.array(a, order="C") for name, a in arrays.items()})
    loaded = fresh().load(safetensors.numpy.load(stored))
    _require(_same(output, loaded(probes.templates)), "load(arrays()) must give the same module")
    again = fresh().fit(faces, ["gender"], FitOptions())
    _require(_same(output, again(probes.templates)), "the same seed must give the same module")
    scores = unit(output) @ unit(output).T
    np.fill_diagonal(scores, -1)
    found = probes.people[scores.argmax(axis=1)] == probes.people
    _require(found.mean() > 0.5, "most faces must still be closest to their own person")
    _require(
        _readability(unit(module(faces.templates)), unit(output), faces, probes) < _READABLE,
        "an attribute that lies in the classes' means must become harder to read",
    )

    if isinstance(module, Nested):
        strong = module.at_privacy("strong")
        _require(
            isinstance(strong, Nested)
            and _same(strong.truncate(unit(output)), strong(probes.templates), 0.999),
            "truncating to a stronger level must come close to protecting afresh",
        )
    if isinstance(module, Tightening):
        both = first.fit(faces, ["gender", "glasses"], FitOptions())
        _require(
            isinstance(both, Tightening)
            and _same(both.tighten(unit(output), module), both(probes.templates), 0.95),
            "tightening must come close to protecting afresh",
        )


def _made_up_faces(seed: int, people: int, length: int = 160) -> LabelledTemplates:
    generator = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), 3)
    gender, glasses = person % 2, person // 2 % 2
    values = generator.normal(size=(people, length))[person]
    values += 0.2 * generator.normal(size=values.shape)
    values[:, 10:14] += 3 * gender[:, None] - 1.5
    values[:, 14:18] += 2 * glasses[:, None] - 1
    labels = {
        "gender": np.array(["female", "male"])[gender],
        "glasses": np.array(["no", "yes"])[glasses],
    }
    return LabelledTemplates(unit(values), person.astype(str), labels, np.full(len(person), ""))


def _readability(
    known: Matrix, unknown: Matrix, faces: LabelledTemplates, probes: LabelledTemplates
) -> float:
    """How far apart the genders' means lie, in deviations, as a share of the same when raw."""

    def apart(own: Matrix, others: Matrix) -> float:
        male, unseen = (each.labels["gender"] == "male" for each in (faces, probes))
        scores = others @ (own[male].mean(axis=0) - own[~male].mean(axis=0))
        men, women = scores[unseen], scores[~unseen]
        return float(abs(men.mean() - women.mean()) / (men.std() + women.std() + 1e-9))

    return apart(known, unknown) / apart(faces.templates, probes.templates)


def _same(first: Matrix, second: Matrix, cosine: float = 0.9999) -> bool:
    return bool(((unit(first) * unit(second)).sum(axis=1) > cosine).all())


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)

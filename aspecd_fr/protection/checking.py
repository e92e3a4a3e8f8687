"""Telling what has been handed over: raw templates, protected ones, or another recogniser's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError
from aspecd_fr.names import Profile
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.signatures import OWN, has_signature, known_signatures
from aspecd_fr.templates import Array, Matrix, Protected, as_templates, check_templates, unit

_ROWS = 2048  # at a time
_SAMPLED_VALUES = 64  # of each row, to see whether rounding has made most of them 0


def checked_rows(templates: Any, modules: ModuleSet, first: int = 0) -> Array:
    """Valid templates, a row each. Protected ones are marked, even if they had lost their mark.

    Those of a weaker level of privacy are moved to the level of `modules`. `first` is the number
    of the first row, for messages.
    """
    rows, level = identified(templates, modules, first)
    return rows if level is modules else strengthened(rows, level, modules)


def identified(templates: Any, modules: ModuleSet, first: int = 0) -> tuple[Array, ModuleSet]:
    """The checked rows as they are, and the level of `modules` that they belong to."""
    modules.require_key()
    values = as_templates(templates)
    rows = values.reshape(-1, len(values) or modules.length) if values.ndim == 1 else values
    check_templates(rows, modules.length, first)
    if isinstance(rows, Protected) and rows.modules:
        return rows, _marked_level(rows, modules, first)
    fault = _why_not_raw(rows, modules, first)
    if fault or isinstance(rows, Protected) or modules.guards.signature is None:
        for level in _levels(modules):
            for digest in dict.fromkeys([level.digest, level.keyless_digest]):
                if profile := _recognised(rows, level, keyed=digest == level.digest):
                    return Protected.mark(rows, digest, profile, recognisable=True), level
    marked_profile(rows, modules)  # refuses the blank mark of a mixture
    if fault:
        raise fault
    return rows, modules


def marked_profile(templates: Array, modules: ModuleSet) -> Profile:
    """What has been suppressed in these templates: nothing, if they are raw."""
    if not isinstance(templates, Protected):
        return ()
    if templates.modules not in (modules.digest, modules.keyless_digest):
        raise InputError(
            "these templates were protected by other modules or under another key, or are a "
            "mixture of profiles or of raw and protected ones; use the modules and the key that "
            "protected them, one profile at a time",
            code="other_modules",
        )
    return modules.profile(templates.suppress)


def keyless(templates: Array, modules: ModuleSet) -> Matrix:
    """Checked rows of unit length, as the modules see them."""
    keyed = isinstance(templates, Protected) and templates.modules == modules.digest
    return modules.rotated(unit(templates), back=True) if keyed else unit(templates)


def strengthened(rows: Array, level: ModuleSet, modules: ModuleSet) -> Protected:
    """Protected rows of `level`, moved to the level and the key of `modules`."""
    profile = marked_profile(rows, level)
    moved = level.strengthened(level.rotated(keyless(rows, level)), profile, modules)
    return Protected.mark(moved, modules.digest, profile, bool(modules.recognising))


def _levels(modules: ModuleSet) -> Iterator[ModuleSet]:
    yield modules
    yield from map(modules.at_privacy, modules.other_levels)


def _marked_level(rows: Protected, modules: ModuleSet, first: int) -> ModuleSet:
    for level in _levels(modules):
        if rows.modules in (level.digest, level.keyless_digest):
            if level.recognising and len(rows):
                profile = _recognised(rows, level, keyed=rows.modules == level.digest)
                if not set(rows.suppress) <= set(profile):
                    raise InputError(
                        "these templates are marked as protected, but were changed since"
                    )
            return level
    fault = _why_not_raw(rows, modules, first)
    if fault and fault.code == "other_modules":  # which names them
        raise fault
    marked_profile(rows, modules)
    return modules


def _recognised(templates: Array, modules: ModuleSet, keyed: bool) -> Profile:
    """The strictest profile that all rows have, told from their values. Raw has none."""
    everywhere, somewhere, signature = set(modules.profiles), False, modules.guards.signature
    for rows in chunks(len(templates), _ROWS) if modules.recognising else ():
        values = unit(templates[rows])
        values = modules.rotated(values, back=True) if keyed else values
        if signature is not None and not has_signature(values, signature).any():
            everywhere.clear()
            continue
        for profile, module in modules.recognising.items():
            made = module.made(values)
            somewhere |= bool(made.any())
            if not made.all():
                everywhere.discard(profile)
    if somewhere and not everywhere:
        raise InputError(
            "these templates mix raw and protected ones, or ones that were protected in different "
            "ways or rounded to fewer than three decimals; hand them over one kind at a time",
            code="mixed_templates",
        )
    return max(sorted(everywhere), key=len) if somewhere else ()


def _why_not_raw(templates: Array, modules: ModuleSet, first: int) -> InputError | None:
    signatures, shape = known_signatures(modules), modules.guards.shape
    for part in chunks(len(templates), _ROWS):
        rows, start = unit(templates[part]), first + part.start
        if signed := signatures.first_signed(rows):
            return _already_protected(start + signed[0], signed[1])
        for row in np.flatnonzero(shape.foreign(rows))[:1] if shape else ():
            return InputError(
                f"row {start + row} (counted from 0) is not a template of the recogniser "
                f"{modules.recogniser.name}: another one made it, or it is under another key",
                code="foreign_template",
            )
        # Only InsightFace's recognisers are known never to give many zeros.
        zeros = (rows[:, :_SAMPLED_VALUES] == 0).sum(axis=1) if modules.recogniser.pack else 0
        for row in np.flatnonzero(zeros > _SAMPLED_VALUES / 2)[:1]:
            return InputError(
                f"row {start + row} (counted from 0) was rounded so coarsely that most of its "
                "values are 0, and it cannot be told whether it is already protected"
            )
    return None


def _already_protected(row: int, makers: list[str]) -> InputError:
    others = [maker for maker in dict.fromkeys(makers) if maker != OWN]
    cause = (
        f"by other modules ({', or '.join(others)}), and only those can compare it; the changelog "
        "says where to get an earlier release's"
        if others
        else "but its values do not tell with which profile; it has lost its mark, or was "
        "rounded to fewer than three decimals"
    )
    return InputError(f"row {row} (counted from 0) is already protected, {cause}", "other_modules")

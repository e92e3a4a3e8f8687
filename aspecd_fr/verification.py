"""Are two photos of one person?"""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass

import numpy as np

from aspecd_fr.batching import one_core
from aspecd_fr.errors import POOR_FACE, PhotoError
from aspecd_fr.faces.engine import Analysis, Job, load_engine, load_engine_of
from aspecd_fr.faces.photos import Photo
from aspecd_fr.files import StrPath, path_of
from aspecd_fr.gallery.results import Verification
from aspecd_fr.names import Suppress
from aspecd_fr.packs import pack_name
from aspecd_fr.protection.catalogue import modules_for, with_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import Protector, score_shifts
from aspecd_fr.templates import Array
from aspecd_fr.thresholds.quality import TOO_POOR, UNJUDGEABLE


def verify(
    first: Photo,
    second: Photo,
    *,
    suppress: Suppress | None = None,
    fmr: float | None = None,
    faces: tuple[int | None, int | None] = (None, None),
    method: str | None = None,
    modules: StrPath | ModuleSet | None = None,
    privacy: str | None = None,
    key: StrPath | None = None,
    pack: StrPath | None = None,
    device: str = "auto",
) -> Verification:
    """Compare the main faces, or the chosen `faces`. Raises `PhotoError` without one."""
    (result,) = verify_pairs(
        [(first, second)],
        suppress=suppress,
        fmr=fmr,
        faces=faces,
        method=method,
        modules=modules,
        privacy=privacy,
        key=key,
        pack=pack,
        device=device,
    )
    if result.reason:
        raise PhotoError(result.reason, result.code)
    return result


def verify_pairs(
    pairs: Iterable[tuple[Photo, Photo]],
    *,
    suppress: Suppress | None = None,
    fmr: float | None = None,
    faces: tuple[int | None, int | None] = (None, None),
    method: str | None = None,
    modules: StrPath | ModuleSet | None = None,
    privacy: str | None = None,
    key: StrPath | None = None,
    pack: StrPath | None = None,
    device: str = "auto",
) -> Iterator[Verification]:
    """A result a pair, in order. A photo that is in many pairs is analysed once."""
    if isinstance(modules, ModuleSet):  # a gallery's, with its key
        engine = load_engine_of(modules.recogniser, pack, device, "the modules are")
    else:
        engine = load_engine(pack, device)
        found = modules_for([engine.recogniser], method, modules, pack_name(pack), privacy)
        modules = with_key(found, key)
    protector = Protector(suppress, modules=modules, key=key)
    ordinary = protector.judge(0, 0, fmr).threshold
    pairs = list(pairs)
    jobs = {_side(*side): Job(*side) for pair in pairs for side in zip(pair, faces, strict=True)}
    analyses = zip(jobs, engine.analyse(jobs.values()), strict=True)
    seen: dict[object, _Face | PhotoError] = {}
    for pair in pairs:
        sides = [_side(*side) for side in zip(pair, faces, strict=True)]
        while not all(side in seen for side in sides):
            side, analysis = next(analyses)
            seen[side] = _face(analysis, protector)
        one, other = (seen[side] for side in sides)
        first, second = map(path_of, pair)
        if isinstance(one, _Face) and isinstance(other, _Face):
            score, score_shift = (
                one.template @ other.template,
                (one.score_shift + other.score_shift) / 2,
            )
            yield Verification(
                first, second, *astuple(protector.judge(float(score), score_shift, fmr))
            )
            continue
        named = (first or "the first photo", one), (second or "the second photo", other)
        faults = [(name, fault) for name, fault in named if isinstance(fault, PhotoError)]
        reason = "; ".join(f"{name}: {fault}" for name, fault in faults)
        yield Verification(first, second, None, ordinary, None, reason, faults[0][1].code)


@dataclass(frozen=True)
class _Face:
    template: Array  # protected
    score_shift: float


def _face(analysis: Analysis, protector: Protector) -> _Face | PhotoError:
    if analysis.reason:
        return PhotoError(analysis.reason, analysis.code)
    raw = analysis.faces[0].template[None]
    with one_core():
        score_shift = float(score_shifts(protector.modules, raw)[0])
        if score_shift > UNJUDGEABLE:
            return PhotoError(TOO_POOR, POOR_FACE)
        return _Face(np.asarray(protector(raw))[0], score_shift)


def _side(photo: Photo, face: int | None) -> object:
    return path_of(photo) or id(photo), face

"""Checking whether two photos show the same person."""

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
    """Check whether two photos show the same person, by comparing their protected templates.

    Args:
        first: A path, encoded bytes, an open binary file, a BGR array or a PIL image.
        second: The other photo, in any of those forms.
        suppress: The attributes to remove before comparing, such as `"gender,age"` or a list.
            The default is ethnicity and gender; `"none"` compares raw templates.
        fmr: The false match rate to accept, which sets the threshold. The default is 1e-4.
        faces: For group photos, which face to take from the first and the second photo, counted
            from 1 at the left. `None` takes the face that clearly dominates.
        method: The protection method: `"transport"` (the default), `"aspecd"` or a plugin's.
        modules: A folder of modules made by `train`, or a gallery's `modules`. The default is
            the installed or shipped modules for the pack's recogniser.
        privacy: `"light"`, `"standard"` (the default) or `"strong"`.
        key: The file of a secret key. It does not change the score.
        pack: The name or folder of an InsightFace pack. The default is `buffalo_sc`.
        device: `"auto"`, `"cpu"`, or `"cuda"`, which fails rather than use the CPU.

    Returns:
        The cosine `score`, the `threshold` for these two faces, and `match`. The result itself
        is true if they match.

    Raises:
        PhotoError: A photo is unreadable, or has no usable face. Its `code` says which.
        InputError: An option is not valid, such as an `fmr` of 2.
        ModulesError: There are no modules for this recogniser, or for an attribute.
        PackError: The pack is missing or damaged, or cannot run on the device.

    Example:
        >>> result = aspecd_fr.verify("photos/e017/a.jpg", "door.jpg", suppress="gender,age")
        >>> result.match, result.score > result.threshold
        (True, True)
    """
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
    """Verify many pairs of photos on every core. A photo in several pairs is analysed once.

    Args:
        pairs: Pairs of photos, each in any form that `verify` takes.
        suppress: The attributes to remove before comparing, such as `"gender,age"` or a list.
            The default is ethnicity and gender; `"none"` compares raw templates.
        fmr: The false match rate to accept, which sets the threshold. The default is 1e-4.
        faces: For group photos, which face to take from the first and the second photo, counted
            from 1 at the left. `None` takes the face that clearly dominates.
        method: The protection method: `"transport"` (the default), `"aspecd"` or a plugin's.
        modules: A folder of modules made by `train`, or a gallery's `modules`. The default is
            the installed or shipped modules for the pack's recogniser.
        privacy: `"light"`, `"standard"` (the default) or `"strong"`.
        key: The file of a secret key. It does not change the score.
        pack: The name or folder of an InsightFace pack. The default is `buffalo_sc`.
        device: `"auto"`, `"cpu"`, or `"cuda"`, which fails rather than use the CPU.

    Yields:
        One `Verification` for each pair, in order. If a photo cannot be used, its pair's `score`
        and `match` are `None`, and `reason` and `code` say why; the other pairs go on.

    Raises:
        InputError: An option is not valid, such as an `fmr` of 2.
        ModulesError: There are no modules for this recogniser, or for an attribute.
        PackError: The pack is missing or damaged, or cannot run on the device.

    Example:
        >>> others = ["photos/e017/a.jpg", "photos/e018/a.jpg", "missing.jpg"]
        >>> results = aspecd_fr.verify_pairs([("door.jpg", other) for other in others])
        >>> [(result.match, result.code) for result in results]
        [(True, None), (False, None), (None, 'unreadable')]
    """
    if isinstance(modules, ModuleSet):  # a gallery's, with its key
        engine = load_engine_of(modules.recogniser, pack, device, "the modules are")
    else:
        engine = load_engine(pack, device)
        found = modules_for([engine.recogniser], method, modules, pack_name(pack), privacy)
        modules = with_key(found, key)
    protector = Protector(suppress, modules=modules, privacy=privacy, key=key)
    usual_threshold = protector.judge(0, 0, fmr).threshold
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
            score = float(one.template @ other.template)
            shift = (one.score_shift + other.score_shift) / 2
            yield Verification(first, second, *astuple(protector.judge(score, shift, fmr)))
            continue
        named = (first or "the first photo", one), (second or "the second photo", other)
        faults = [(name, fault) for name, fault in named if isinstance(fault, PhotoError)]
        reason = "; ".join(f"{name}: {fault}" for name, fault in faults)
        yield Verification(first, second, None, usual_threshold, None, reason, faults[0][1].code)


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
    """The key under which one side of a pair is remembered."""
    return path_of(photo) or id(photo), face

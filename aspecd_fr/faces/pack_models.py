"""Which of a pack's files are its detector and its recogniser."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aspecd_fr.errors import PackError
from aspecd_fr.faces.runtime import Session, open_session
from aspecd_fr.packs import DEFAULT_PACK, model_files, pack_name, read_description


def open_models(pack: str, runtime: str) -> tuple[Session, Path, Session]:
    """Return the detector, the recogniser's path, and the recogniser.

    They are told apart by the shapes of their inputs and outputs, as InsightFace does it.
    """
    detector: Session | None = None
    recogniser: tuple[Path, Session] | None = None
    likely = ("det", "scrfd", "w600k", "glint")  # opened first, to spare opening the others
    files = model_files(pack)
    for path in sorted(files, key=lambda path: not path.name.startswith(likely)):
        session = open_session(path, runtime)
        inputs, outputs = session.get_inputs(), session.get_outputs()
        described = read_description(path) is not None
        if len(inputs) != 1 or len(inputs[0].shape) != 4:
            if described or len(files) == 1:
                raise PackError(_not_for_crops(path, inputs))
        elif len(outputs) in (9, 15):
            detector = detector or session
        elif described or (len(outputs) == 1 and list(inputs[0].shape[1:]) == [3, 112, 112]):
            recogniser = recogniser or (path, session)
        if detector and recogniser:
            return detector, *recogniser
    if recogniser is None:
        raise PackError(
            f"the pack {pack} has no recogniser that takes 112 x 112 crops; for another kind, "
            "write a description in a .json file of the same name as the model"
        )
    # A recogniser of the user's own borrows the default pack's detector.
    default = pack_name(None) if pack_name(None) != pack else DEFAULT_PACK
    if default == pack or read_description(recogniser[0]) is None:
        raise PackError(f"the pack {pack} has no detector that gives five landmarks")
    return open_models(default, runtime)[0], *recogniser


def _not_for_crops(path: Path, inputs: Sequence[Any]) -> str:
    taken = ", ".join(f"{port.name} {list(port.shape)}" for port in inputs)
    return (
        f"{path} takes {len(inputs)} input(s) ({taken}), but a recogniser takes one, a batch of "
        "crops; export it again with any others fixed"
    )

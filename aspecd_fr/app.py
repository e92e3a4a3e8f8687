"""The drop-in for an InsightFace app that already exists."""

import threading
from pathlib import Path
from typing import Any, TypeVar

from aspecd_fr.batching import one_core
from aspecd_fr.errors import InputError
from aspecd_fr.files import StrPath
from aspecd_fr.names import Suppress
from aspecd_fr.packs import Recogniser, pack_folder
from aspecd_fr.protection.catalogue import modules_for, modules_for_pack, with_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import Protector, protect_rows
from aspecd_fr.templates import Array

App = TypeVar("App")

_PREDICTED = ("gender", "age")  # what InsightFace's genderage model returns, in its order
_lock = threading.Lock()


def protect(
    app: App,
    suppress: Suppress | None = None,
    *,
    method: str | None = None,
    modules: StrPath | None = None,
    privacy: str | None = None,
    key: StrPath | None = None,
    protector: Protector | None = None,
) -> App:
    """Make an InsightFace app give protected embeddings only. The app is changed in place.

    Embeddings then have length 1, and scores move, so the app's stored embeddings and its
    threshold have to be converted too: `aspecd-fr protect OLD NEW` does both. The predicted
    `gender` or `age` is gone from each `Face` if that attribute is suppressed.

    A second call never protects twice: the app then suppresses all that either call named.

    Args:
        app: A `FaceAnalysis`, or a recogniser from `insightface.model_zoo.get_model`.
        suppress: The attributes to remove, as a list or as "a,b". The default is ethnicity and
            gender.
        method: "transport" (the default), "aspecd", or the name of a plugin's method.
        modules: A folder that `aspecd-fr train` wrote. The default is the modules that are
            installed or shipped for the app's recogniser.
        privacy: "light", "standard" (the default) or "strong".
        key: A file that `keygen` wrote. The default is the file named in `ASPECD_FR_KEY`, if any.
        protector: A saved protector, in place of all the options above. An app that stores
            embeddings should use this, so that no upgrade or missing key can change them.

    Returns:
        The same app.

    Raises:
        InputError: The app has no recogniser, or is already protected in another way.
        ModulesError: There are no modules for its recogniser. The message gives the command
            that makes them.

    Example:
        >>> import cv2
        >>> aspecd_fr.Protector(["ethnicity", "gender"]).save("app.protector")  # once
        >>> app = aspecd_fr.protect(app, protector=aspecd_fr.Protector.load("app.protector"))
        >>> app.get(cv2.imread("door.jpg"))[0].embedding.suppress
        ('ethnicity', 'gender')
    """
    models = _models(app)
    recogniser = models.get("recognition")
    with _lock:
        session = getattr(recogniser, "session", None)
        earlier = session.protector if isinstance(session, _ProtectedSession) else None
        if protector is None:
            if earlier and method is None and modules is None and privacy is None:
                found = with_key(earlier.modules, key) if key else earlier.modules
                suppress = (earlier.suppress or "none") if suppress is None else suppress
            else:
                found = with_key(_find(recogniser, method, modules, privacy), key)
            protector = Protector(suppress, modules=found)
        elif any(option is not None for option in (suppress, method, modules, privacy, key)):
            raise InputError("a protector already says what to suppress, and with which modules")
        if recogniser is not None:
            protector.modules.recogniser.require_among([_identify(recogniser)], "the modules are")
            protector = _joined(earlier, protector)
            inner = session.inner if isinstance(session, _ProtectedSession) else session
            recogniser.session = _ProtectedSession(inner, protector)
        if predictor := models.get("genderage"):
            if not isinstance(predictor.get, _Withholding):
                predictor.get = _Withholding(predictor)
            predictor.get.hidden |= set(protector.suppress)
    return app


class _ProtectedSession:
    """Stands in for the recogniser's session, which `get`, `get_feat` and `forward` all call."""

    def __init__(self, inner: Any, protector: Protector) -> None:
        self.inner, self.protector = inner, protector

    def run(self, *args: Any, **kwargs: Any) -> list[Array]:
        (raw,) = self.inner.run(*args, **kwargs)
        # They come straight from the right recogniser, so they need none of the usual checks.
        with one_core():  # idle BLAS threads would spin against ONNX Runtime's
            return [protect_rows(self.protector.modules, raw, self.protector.suppress)]

    def __getattr__(self, name: str) -> Any:
        # The session's other ways to run would yield raw embeddings.
        if name.startswith(("run", "__")) or name == "inner":
            raise AttributeError(f"a protected recogniser has no {name}")
        return getattr(self.inner, name)


class _Withholding:
    """Stands in for the genderage model's `get`, and keeps back what is suppressed."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.hidden: set[str] = set()

    def __call__(self, img: Array, face: Any) -> tuple[Any, ...]:
        predictions = type(self.model).get(self.model, img, type(face)(bbox=face.bbox))
        shown = {n: p for n, p in zip(_PREDICTED, predictions, strict=True) if n not in self.hidden}
        for name, prediction in shown.items():
            face[name] = prediction
        return tuple(shown.get(name) for name in _PREDICTED)


def _models(app: Any) -> dict[str, Any]:
    if getattr(app, "taskname", None) == "recognition":
        return {"recognition": app}
    models = getattr(app, "models", None)
    if not isinstance(models, dict) or not hasattr(app, "det_model"):
        raise InputError(
            f"protect takes a FaceAnalysis or a recogniser from model_zoo.get_model; "
            f"{type(app).__name__} cannot be protected"
        )
    if not {"recognition", "genderage"} & set(models):
        raise InputError(
            "this app has no recogniser to protect; is it left out of allowed_modules?"
        )
    return models


def _identify(recogniser: Any) -> Recogniser:
    return Recogniser.of_file(recogniser.model_file, described=False)


def _find(
    recogniser: Any, method: str | None, modules: StrPath | None, privacy: str | None
) -> ModuleSet:
    if recogniser is None:  # only predictions are withheld, so any modules that know them will do
        return modules_for_pack(None, None, modules)
    identity, folder = _identify(recogniser), Path(recogniser.model_file).parent
    by_name = pack_folder(folder.name).resolve() == folder.resolve()
    return modules_for(
        [identity], method, modules, folder.name if by_name else str(folder), privacy
    )


def _joined(earlier: Protector | None, protector: Protector) -> Protector:
    if earlier is None:
        return protector
    if earlier.modules.digest != protector.modules.digest:
        raise InputError("this app is already protected, with other modules or another key")
    both = dict.fromkeys(earlier.suppress + protector.suppress)
    return Protector(list(both) or "none", modules=protector.modules)

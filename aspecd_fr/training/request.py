"""One run of `train`: check the options, read the faces, then fit modules or extend them."""

import os
import shlex
from dataclasses import dataclass, fields, replace
from pathlib import Path

from aspecd_fr.errors import InputError, ModulesError
from aspecd_fr.files import StrPath, require_writable
from aspecd_fr.methods.contract import Extending, LabelledTemplates
from aspecd_fr.methods.registry import DEFAULT_METHOD, find_method
from aspecd_fr.names import ATTRIBUTES, DEFAULT_SUPPRESS, Profile
from aspecd_fr.packs import Recogniser, pack_name, possible_recognisers
from aspecd_fr.protection.catalogue import installed_folder, is_shipped, modules_for
from aspecd_fr.protection.checking import checked_rows
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.readers.template_files import load_raw
from aspecd_fr.templates import Array, Protected, as_templates
from aspecd_fr.training.labels import read_labelled
from aspecd_fr.training.train import Training, extend, fit_options, people_needed, train

_NO_ADAPTING = (
    "modules are not adapted to a site's own people, because that gives their attributes away. To "
    "protect them better, enrol them together with `aspecd-fr enroll --key`, which balances them "
    "and needs no training"
)


@dataclass(frozen=True)
class TrainingRequest:
    """The options of `aspecd_fr.train`, which describes them."""

    templates: StrPath | Array | None = None
    labels: StrPath | None = None
    pack: StrPath | None = None
    dataset: StrPath | None = None
    photos: tuple[StrPath, ...] = ()
    suppress: Profile = ()
    method: str = DEFAULT_METHOD
    privacy: str | None = None
    modules: StrPath | None = None
    recogniser: str | None = None
    encoding: str | None = None
    device: str = "auto"
    seed: int = 0
    strength: float = 1.0
    out: Path | None = None

    def run(self) -> tuple[Training, str]:
        """The new modules, and the credits of the photos that they were fitted to."""
        self._check_options()
        options = fit_options(self.seed, self.device, self.strength, self.method)
        faces, maker, credits = self._photos() if self.templates is None else self._templates()
        varied = {n: column for n, column in faces.labels.items() if len(set(column) - {""}) > 1}
        faces = replace(faces, labels=varied)
        wanted = self.suppress or tuple(name for name in ATTRIBUTES if name in varied)
        if not wanted:
            raise InputError("there is nothing to suppress; name columns of labels", "no_attribute")
        few = faces.size < people_needed(self.method, faces.templates.shape[1])
        if (few or not _has_defaults(wanted)) and (base := self._extensible(maker, wanted)):
            return extend(faces, wanted, base), credits
        self._check_installable(wanted)
        existing = self._existing(maker, self.method)
        return train(faces, wanted, self.method, maker, options, existing), credits

    def command(self) -> str:
        """How to make the modules again. Files go by name alone, as a card may be passed on."""
        words = ["aspecd-fr", "train"]
        if self.templates is not None:
            in_file = isinstance(self.templates, str | os.PathLike)
            words.append(Path(str(self.templates)).name if in_file else "RAW.npy")
        for option in fields(self)[1:]:
            if (value := getattr(self, option.name)) != option.default:
                value = ",".join(value) if option.name == "suppress" else value
                for each in value if option.name == "photos" else [value]:
                    words += [f"--{option.name}", Path(str(each)).name or "."]
        return shlex.join(words)

    def _check_options(self) -> None:
        on_templates = self.templates is not None
        if on_templates == bool(self.photos or self.dataset):
            raise InputError(
                "train takes either photos (--dataset fairface, --photos DIR) or labelled "
                "templates (RAW.npy --labels L.csv)"
            )
        if on_templates and not self.labels:
            raise InputError(f"templates need a table of labels; {_NO_ADAPTING}", "no_adapting")
        if not on_templates and (self.labels or self.recogniser):
            raise InputError(
                "--labels and --recogniser go with templates; a folder of photos takes its labels "
                "from a labels.csv inside it"
            )
        if self.out and self.out.is_file():
            raise InputError(f"{self.out} is a file, but the modules are written to a folder")

    def _check_installable(self, wanted: Profile) -> None:
        if not self.out and not _has_defaults(wanted):
            raise InputError(
                f"installed modules serve every command, so they must know "
                f"{' and '.join(DEFAULT_SUPPRESS)}; write these to a folder instead",
                code="needs_out",
            )

    def _templates(self) -> tuple[LabelledTemplates, Recogniser, str]:
        assert self.labels
        given, named = self.templates, self.recogniser
        raw = load_raw(given) if isinstance(given, str | os.PathLike) else as_templates(given)
        maker = Recogniser.named(named) if named else possible_recognisers(self.pack)[0]
        if maker.pack and raw.shape[-1] != 512:
            raise InputError(
                f"these templates have {raw.shape[-1]} values, unlike those of {maker.name}",
                code="unnamed_recogniser",
            )
        known = self._existing(maker, None)
        if isinstance(checked_rows(raw, known) if known else raw, Protected):
            raise InputError("these templates are already protected, and training needs raw ones")
        return read_labelled(raw, self.labels, self.suppress, self.encoding), maker, ""

    def _photos(self) -> tuple[LabelledTemplates, Recogniser, str]:
        # Imported here, since training on templates needs no image or inference library.
        from aspecd_fr.faces.engine import load_engine
        from aspecd_fr.training.sources.embedding import embed_source, joined
        from aspecd_fr.training.sources.folders import open_folders
        from aspecd_fr.training.sources.gathering import gather_faces

        folders = open_folders(self.photos, self.suppress, self.encoding)
        engine = load_engine(self.pack, self.device)
        maker, wanted = engine.recogniser, self.suppress or ATTRIBUTES
        base = self._extensible(maker, wanted)
        if not base:
            self._check_shipped(maker)
            self._check_installable(wanted)
        target = (self.out or installed_folder(maker)).absolute()
        nearest = next(folder for folder in (target, *target.parents) if folder.exists())
        require_writable(nearest, "name another folder with --out, or set ASPECD_FR_HOME")
        if base and not self.dataset and not _has_defaults(wanted):  # it only adds an attribute
            parts = [embed_source(folder, engine, None, spoil=False) for folder in folders]
            return joined(parts), maker, ""
        faces, credits = gather_faces(
            self.dataset, folders, engine, self.method, pack_name(self.pack), self.device
        )
        return faces, maker, credits

    def _check_shipped(self, maker: Recogniser) -> None:
        """The shipped modules have seen more kinds of face than a user's run is likely to."""
        if not is_shipped(maker, self.method):
            return
        if not self.dataset:
            raise InputError(_NO_ADAPTING, code="no_adapting")
        if not self.out:
            raise InputError(
                f"the recogniser {maker.name} needs no training: its modules are shipped, and were "
                "fitted to more kinds of face than FairFace has. Name another pack with --pack, or "
                "write these modules to a folder",
                code="needs_out",
            )

    def _extensible(self, maker: Recogniser, wanted: Profile) -> ModuleSet | None:
        """The existing modules, if they lack a wanted attribute and their method can add it."""
        base = self._existing(maker, self.method)
        if base is None or set(wanted) <= set(base.strictest):
            return None
        return base if isinstance(find_method(self.method), Extending) else None

    def _existing(self, maker: Recogniser, method: str | None) -> ModuleSet | None:
        privacy = self.privacy if method else None
        try:
            found = modules_for([maker], method, self.modules, pack_name(self.pack), privacy)
        except ModulesError:
            if self.modules:
                raise
            return None
        return found.locked(None) if found.lock else found


def _has_defaults(wanted: Profile) -> bool:
    return set(DEFAULT_SUPPRESS) <= set(wanted)

"""What `aspecd-fr train` does with each kind of input, and where the result goes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aspecd_fr.errors import InputError, ModulesError
from aspecd_fr.methods.contract import Extending, LabelledTemplates
from aspecd_fr.methods.registry import DEFAULT_METHOD, find_method
from aspecd_fr.names import ATTRIBUTES, DEFAULT_SUPPRESS, attributes
from aspecd_fr.packs import DEFAULT_PACK, Recogniser, pack_name, possible_recognisers
from aspecd_fr.progress import say
from aspecd_fr.protection import module_file
from aspecd_fr.protection.catalogue import installed_folder, modules_for
from aspecd_fr.protection.checking import checked_rows
from aspecd_fr.protection.module_set import PRIVACIES, ModuleSet
from aspecd_fr.readers.template_files import load_raw
from aspecd_fr.templates import Protected
from aspecd_fr.training.labels import read_labelled
from aspecd_fr.training.train import Training, extend, fit_options, people_needed, train

_NO_ADAPTING = (
    "modules are not adapted to a site's own people, since that gives their classes away. Enrol "
    "them together instead (`aspecd-fr enroll`, or `reenroll` for a gallery that exists): a batch "
    "is balanced, which hides more and needs no training"
)


@dataclass(frozen=True)
class TrainingJob:
    """The command's options."""

    templates: str | None = None
    labels: str | None = None
    photos: str | None = None
    dataset: str | None = None
    suppress: str | None = None
    method: str | None = None
    privacy: str | None = None
    modules: str | None = None
    pack: str | None = None
    recogniser: str | None = None
    encoding: str | None = None
    device: str = "auto"
    seed: int = 0
    strength: float = 1.0

    def run(self, installing: bool) -> Iterator[Training]:
        """Modules for the privacy that was named, or else for each."""
        if (self.photos and self.dataset) or (self.templates and not self.labels):
            raise InputError(_NO_ADAPTING, code="no_adapting")
        if bool(self.templates) == bool(self.photos or self.dataset):
            raise InputError("train takes labelled templates, a data set or photos, and only one")
        if not self.templates and (self.labels or self.recogniser):
            raise InputError("labels and the name of a recogniser go with templates")
        method = find_method(self.method or DEFAULT_METHOD)
        options = fit_options(self.seed, self.device, self.strength)  # fails before the long part
        faces, recogniser = self._from_templates() if self.templates else self._from_photos()
        varied = {n: column for n, column in faces.labels.items() if len(set(column) - {""}) > 1}
        faces, wanted = replace(faces, labels=varied), self._wanted(list(varied))
        few = faces.size < people_needed(self.method or DEFAULT_METHOD, faces.templates.shape[1])
        partial = not set(DEFAULT_SUPPRESS) <= set(wanted)
        base = self._existing(recogniser, self.method, self.privacy)
        new = base and not set(wanted) <= set(base.strictest)
        extending = isinstance(method, Extending) and new and (few or partial)
        if installing and partial and not extending:
            raise InputError(
                f"installed modules serve every command, so they must know "
                f"{' and '.join(DEFAULT_SUPPRESS)}; write these to a folder instead",
                code="needs_out",
            )
        for privacy in [self.privacy] if self.privacy else PRIVACIES:
            if not extending:
                name = self.method or DEFAULT_METHOD
                yield train(faces, wanted, name, recogniser, options, privacy)
            elif base := self._existing(recogniser, self.method, privacy):
                yield extend(faces, wanted, base)

    def _wanted(self, labelled: Sequence[str]) -> Sequence[str]:
        usual = [name for name in ATTRIBUTES if name in labelled]
        if not (wanted := attributes(self.suppress) if self.suppress else usual):
            raise InputError("there is nothing to suppress; name columns of labels", "no_attribute")
        return wanted

    def _from_templates(self) -> tuple[LabelledTemplates, Recogniser]:
        assert self.templates and self.labels
        raw, named = load_raw(self.templates), self.recogniser
        recogniser = Recogniser.named(named) if named else possible_recognisers(self.pack)[0]
        if recogniser.pack and raw.shape[-1] != 512:
            raise InputError(
                f"these templates have {raw.shape[-1]} values, unlike those of {recogniser.name}",
                code="unnamed_recogniser",
            )
        known = self._existing(recogniser, None, None)
        if known and isinstance(checked_rows(raw, known), Protected):
            raise InputError(f"{self.templates} is already protected, and this needs raw templates")
        wanted = attributes(self.suppress) if self.suppress else ()
        return read_labelled(raw, self.labels, wanted, self.encoding), recogniser

    def _from_photos(self) -> tuple[LabelledTemplates, Recogniser]:
        from aspecd_fr.faces.engine import load_engine
        from aspecd_fr.training.fairface import load_fairface
        from aspecd_fr.training.own_photos import label_photos

        engine = load_engine(self.pack, self.device)
        if self.dataset:
            return load_fairface(self.dataset, engine), engine.recogniser
        if self._existing(engine.recogniser, None, None):
            raise InputError(_NO_ADAPTING, code="no_adapting")
        labeller = load_engine(pack_name(None) if self.pack else DEFAULT_PACK, self.device)
        modules = modules_for([labeller.recogniser], None, None, DEFAULT_PACK)
        faces = label_photos(self.photos or "", engine, labeller, modules, self.method)
        return faces, engine.recogniser

    def _existing(
        self, recogniser: Recogniser, method: str | None, privacy: str | None
    ) -> ModuleSet | None:
        try:
            found = modules_for([recogniser], method, self.modules, pack_name(self.pack), privacy)
        except ModulesError:
            if self.modules and privacy != "strong":
                raise
            return None
        return found.locked(None) if found.lock else found


def save_modules(modules: ModuleSet, out: str | None) -> Path:
    """Without `out`, install them. Earlier ones are kept: templates may depend on them."""
    folder = Path(out) if out else installed_folder(modules.recogniser)
    strong = ".strong" if modules.privacies == ("strong",) else ""
    path = folder / f"{modules.method}{strong}{module_file.SUFFIX}"
    if path.exists() and not module_file.holds(path, modules):
        kept = folder / "replaced" / f"{path.stat().st_mtime_ns}-{path.name}"
        kept.parent.mkdir(exist_ok=True)
        kept.write_bytes(path.read_bytes())
        say(f"The modules that were there are kept as {kept}")
    module_file.save(modules, path)
    path.chmod(0o644)  # modules hold nobody's template, and other accounts may run the app
    return path

"""`train`: from photos or labelled templates to a module file and its card."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from aspecd_fr import progress as progress_module
from aspecd_fr.files import StrPath, expand_user
from aspecd_fr.methods.registry import DEFAULT_METHOD
from aspecd_fr.names import Profile, Suppress, attributes
from aspecd_fr.progress import say
from aspecd_fr.protection import module_file
from aspecd_fr.protection.catalogue import checked_privacy, installed_folder
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.templates import Array
from aspecd_fr.training.card import write_card
from aspecd_fr.training.request import TrainingRequest
from aspecd_fr.training.train import Training


@dataclass(frozen=True)
class TrainingResult:
    """What `train` made.

    Attributes:
        modules: The module file. Pass it as `modules=`, unless it was installed.
        card: A Markdown file that gives the data, the command and the thresholds.
        recogniser: The name of the recogniser that the modules are for.
        profiles: Each combination of attributes that they can suppress.
        privacies: The levels of privacy that the file holds.
        training: The fitted modules and the templates that they were fitted to, in memory.

    Example:
        >>> with open("labels.csv", "w") as file:
        ...     _ = file.write("person,hat\\n" + "".join(f"{n},{n % 2}\\n" for n in range(1000)))
        >>> raw = np.random.default_rng(0).normal(size=(1000, 96))
        >>> made = aspecd_fr.train(
        ...     raw, labels="labels.csv", suppress="hat", recogniser="toy", out="toy-modules"
        ... )
        >>> aspecd_fr.Protector(modules=made.modules, privacy="strong").suppress
        ('hat',)
    """

    modules: Path
    card: Path
    recogniser: str
    profiles: tuple[Profile, ...]
    privacies: tuple[str, ...]
    training: Training = field(repr=False)


def train(
    templates: StrPath | Array | None = None,
    *,
    labels: StrPath | None = None,
    dataset: StrPath | None = None,
    photos: StrPath | Sequence[StrPath] = (),
    out: StrPath | None = None,
    suppress: Suppress | None = None,
    method: str | None = None,
    privacy: str | None = None,
    modules: StrPath | None = None,
    pack: StrPath | None = None,
    recogniser: str | None = None,
    encoding: str | None = None,
    device: str = "auto",
    seed: int = 0,
    strength: float = 1.0,
    credit: str | None = None,
    progress: bool = False,
) -> TrainingResult:
    """Make modules for another recogniser, or add an attribute to the modules that exist.

    Give either `templates` with `labels`, or photos: `dataset`, `photos` or both. A run on photos
    keeps encrypted checkpoints, so the same call resumes it. Do not train on the people whom you
    enrol.

    Args:
        templates: Raw templates, as a `.npy` file or an array with one in each row.
        labels: A table with a row for each template: `person`, and a column for each attribute.
        dataset: `"fairface"` to download FairFace, or a folder that holds it.
        photos: Further folders of faces, each a population of its own. A model supplies the labels
            that a `labels.csv` in the folder does not give.
        out: The folder to write to. By default the modules are installed, and every later call
            finds them by their recogniser.
        suppress: The attributes to fit. The default is those of ethnicity, gender and age that
            are labelled.
        method: `"transport"` (the default), `"aspecd"` or a plugin's.
        privacy: The level that applies when these modules are named without one. The file holds
            all the levels.
        modules: The modules to add an attribute to. The default is the recogniser's own.
        pack: The InsightFace pack, or the ONNX file, whose recogniser the modules are for.
        recogniser: A name for the maker of `templates`, if that was no pack.
        encoding: That of a table which is not UTF-8.
        device: `"auto"`, `"cpu"` or `"cuda"`.
        seed: The same seed and data give the same file on one machine.
        strength: A larger value hides more at every level, and misses more genuine pairs.
        credit: The data's credits and terms, for the card.
        progress: Whether to show progress on stderr.

    Returns:
        The paths of the module file and its card, and what the modules can suppress.

    Raises:
        InputError: The data is unusable, or of too few people, or could not be downloaded.
        PackError: The pack is missing or damaged.
        AspecdError: An optional dependency is missing. The message says how to install it.

    Example:
        For InsightFace's default pack, call `train(pack="buffalo_l", dataset="fairface")`. This
        quicker example fits to made-up templates:

        >>> from pathlib import Path
        >>> raw = np.random.default_rng(0).normal(size=(1000, 96))
        >>> rows = [f"{number},{'fm'[number % 2]}" for number in range(1000)]
        >>> _ = Path("labels.csv").write_text("\\n".join(["person,gender", *rows]))
        >>> made = aspecd_fr.train(raw, labels="labels.csv", recogniser="toy", out="toy-modules")
        >>> made.modules.name, made.profiles
        ('transport.safetensors', (('gender',),))
    """
    request = TrainingRequest(
        templates=templates,
        labels=labels,
        pack=pack,
        dataset=dataset,
        photos=(photos,) if isinstance(photos, str | os.PathLike) else tuple(photos or ()),
        suppress=attributes(suppress) if suppress else (),
        method=method or DEFAULT_METHOD,
        privacy=checked_privacy(privacy),
        modules=modules,
        recogniser=recogniser,
        encoding=encoding,
        device=device,
        seed=seed,
        strength=strength,
        out=expand_user(out) if out else None,
    )
    with _showing(progress):
        training, credits = request.run()
        made = training.modules.at_privacy(privacy or training.modules.privacy)
        path = save_modules(made, request.out)
    credit = " ".join(filter(None, [credits, credit])) or "the operator's own."
    card = path.with_suffix(".md")
    card.write_text(write_card(training, request.command(), credit), encoding="utf-8")
    profiles = tuple(made.profiles)
    return TrainingResult(path, card, made.recogniser.name, profiles, made.privacies, training)


def save_modules(modules: ModuleSet, out: StrPath | None) -> Path:
    """Without `out`, install them. Earlier ones are kept: templates may depend on them."""
    folder = Path(out) if out else installed_folder(modules.recogniser)
    # The strong modules of release 0.2.0, once extended, stay beside the standard ones.
    level = ".strong" if modules.privacies == ("strong",) else ""
    path = folder / f"{modules.method}{level}{module_file.SUFFIX}"
    if path.exists() and not module_file.holds(path, modules):
        kept = folder / "replaced" / f"{path.stat().st_mtime_ns}-{path.name}"
        kept.parent.mkdir(exist_ok=True)
        kept.write_bytes(path.read_bytes())
        say(f"The modules that were there are kept as {kept}")
    module_file.save(modules, path)
    path.chmod(0o644)  # modules hold nobody's template, and other accounts may run the app
    return path


@contextmanager
def _showing(wanted: bool) -> Iterator[None]:
    before = progress_module.visible
    progress_module.visible |= wanted
    try:
        yield
    finally:
        progress_module.visible = before

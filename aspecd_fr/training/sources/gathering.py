"""The training set of a run on photos: FairFace, and further folders as populations."""

from collections.abc import Sequence

from aspecd_fr.errors import InputError
from aspecd_fr.faces.engine import Engine, Job
from aspecd_fr.files import StrPath, require_writable
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.progress import say
from aspecd_fr.training.sources.checkpoints import checkpoint_folder
from aspecd_fr.training.sources.embedding import embed_source, joined, load_labeller
from aspecd_fr.training.sources.fairface import open_fairface
from aspecd_fr.training.sources.source import Source
from aspecd_fr.training.train import people_needed, require_people

# Each population gets its own statistics, and those of a small one give its people's classes away.
# benchmarks/training_folders.py measures that.
FEWEST_IN_POPULATION = 1000


def gather_faces(
    dataset: StrPath | None,
    folders: Sequence[Source],
    engine: Engine,
    method: str,
    pack: str,
    device: str,
) -> tuple[LabelledTemplates, str]:
    """All the sources' faces, and their credits. Whatever can fail early does."""
    several = len(folders) + bool(dataset) > 1
    for folder in folders if several else ():
        _require_population(folder, folder.count, "photos")
    if not dataset:
        needed = people_needed(method, _template_length(folders[0], engine))
        require_people(sum(folder.count for folder in folders), needed, at_most=True)
    require_writable(checkpoint_folder())
    labeller = load_labeller(pack, device) if any(own.unlabelled for own in folders) else None
    sources = [open_fairface(dataset), *folders] if dataset else list(folders)
    say("Embedding the photos. If this is stopped, the same command resumes it.")
    parts = []
    for source in reversed(sources):  # FairFace last, since a folder may yet be refused
        spoil = source is sources[0]
        parts.append(embed_source(source, engine, labeller if source.unlabelled else None, spoil))
        if several and source in folders:
            _require_population(source, parts[-1].size, "different people")
    return joined(parts[::-1]), " ".join(source.credit for source in sources)


def _require_population(folder: Source, count: int, what: str) -> None:
    if count < FEWEST_IN_POPULATION:
        raise InputError(
            f"{folder.name} has {count:,} {what}, but a folder needs {FEWEST_IN_POPULATION:,} "
            "people to be a population of its own. Add more faces of the same kind, or leave it "
            "out. Do not train on the people whom you enrol",
            code="too_few_people",
        )


def _template_length(folder: Source, engine: Engine) -> int:
    for analysis in engine.analyse((Job(sample.photo) for sample in folder.samples), workers=1):
        if analysis.faces:
            return len(analysis.faces[0].template)
    raise InputError(f"no face was found in any of the photos of {folder.name}")

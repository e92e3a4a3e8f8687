"""`audit_people`: read the people, measure each protection, and say what follows."""

import os
import shlex
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

import numpy as np

from aspecd_fr import __version__
from aspecd_fr.audit import inputs, protections, verdict
from aspecd_fr.audit.inputs import AuditInput
from aspecd_fr.audit.measuring import measure
from aspecd_fr.audit.population import populations
from aspecd_fr.audit.protections import Protection
from aspecd_fr.audit.report import Audit
from aspecd_fr.audit.table import decision_table
from aspecd_fr.errors import InputError, require_extra
from aspecd_fr.files import StrPath, require_writable
from aspecd_fr.methods.contract import Classifying
from aspecd_fr.methods.registry import DEFAULT_METHOD
from aspecd_fr.names import Suppress, attributes
from aspecd_fr.protection.catalogue import modules_for_pack
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.readers.template_files import load_raw, load_templates
from aspecd_fr.templates import Array, as_templates, check_templates
from aspecd_fr.training.labels import label_cells, read_labelled


def audit_people(
    people: StrPath | Array,
    *,
    out: StrPath | None = None,
    labels: StrPath | None = None,
    protected: StrPath | Array | None = None,
    suppress: Suppress | None = None,
    privacy: str | None = None,
    method: str | Sequence[str] | None = None,
    modules: StrPath | Sequence[StrPath] | None = None,
    fit: Sequence[StrPath] | None = None,
    strengths: str | Sequence[float] | None = None,
    encoding: str | None = None,
    pack: StrPath | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Audit:
    """Measure what protected templates of these people would leak, and what protection costs.

    Everything happens in memory. No template is written, and no person's name or label.

    Args:
        people: A folder with a subfolder of photos for each person, or raw templates: a `.npy`
            file or an array, a row each.
        out: A folder for `report.html` and `results.json`. Without one, nothing is written.
        labels: A table with a `person` column and a column for each attribute. It has a row a
            person for photos, and a row a template otherwise. Missing attributes are guessed.
        protected: What another program made of the raw templates, row for row. It is audited in
            place of any modules.
        suppress: The attributes to audit. The default is ethnicity and gender.
        privacy: Audit only this level. The default is every level that the modules have.
        method: One method or several. The table and the verdict are about the first.
        modules: A folder or file of modules, or several, in place of the shipped ones.
        fit: A `.npy` file of other people's raw templates and its table. The methods are then
            fitted to those, at each of the `strengths`.
        strengths: Goes with `fit`. The default is 0.5, 1 and 2.
        encoding: That of a table that is not UTF-8.
        pack: The InsightFace pack, by name or folder. The default is buffalo_sc.
        device: "auto", "cpu" or "cuda", for embedding photos and for fitting.
        seed: The same seed gives the same figures.

    Returns:
        The `table`, the `verdict`, and the recommended `privacy` with its `command`.

    Raises:
        InputError: The people are not photos or raw templates, or do not agree with the table.
        ModulesError: There are no such modules, or they are for another recogniser.

    Example:
        >>> audit = aspecd_fr.audit_people("photos")
        >>> audit.privacy
        'standard'
        >>> audit.table[0].figure is None  # two people are too few to attack
        True
    """
    people = people if isinstance(people, str | os.PathLike) else as_templates(people)
    places = [modules] if isinstance(modules, str | os.PathLike) else list(modules or ())
    methods = [name for name in map(str.strip, _listed(method)) if name]
    _check_options(people, out, seed, protected, fit, strengths, bool(places or methods or privacy))
    if not attributes(suppress):
        raise InputError("an audit measures raw templates anyway; name what to suppress")
    sets = []
    if protected is None and (places or not fit):
        found = protections.find_modules(places, [] if fit else methods, pack, privacy)
        sets = [own.locked(None) for own in found]  # a key changes no score
    compared = protections.of_modules(sets, suppress, every_level=privacy is None)
    names = compared[0].suppress if compared else attributes(suppress)
    enrol = _options(suppress=",".join(names) if suppress else None, pack=pack, encoding=encoding)
    enrol += _options(modules=next(iter(places), None), method=next(iter(methods), None))
    if not isinstance(people, np.ndarray) and Path(people).is_dir():
        table = inputs.labels_table(labels, (), encoding) if labels else None
        given = inputs.from_photos(people, table, names, sets, pack, device)
        enrol = [os.fspath(people), *enrol]
    else:
        raw, path = (people, None) if isinstance(people, np.ndarray) else (load_raw(people), people)
        table = inputs.labels_table(labels, names, encoding) if labels else None
        table = table or (inputs.table_beside(path, len(raw), names, encoding) if path else None)
        if protected is not None and suppress is None and table:  # whichever it has labels of
            names = tuple(name for name in names if any(label_cells(table, name))) or names
        given = inputs.from_templates(raw, table, names, sets)
        listed = table.path if table and given.named else "PEOPLE.csv"
        enrol = _options(templates=path or "RAW.npy", labels=listed) + enrol
    given = inputs.with_guessed_labels(given, names, lambda: _classifying(sets, pack))
    if protected is not None:
        own = load_templates(protected) if isinstance(protected, str | os.PathLike) else protected
        compared = [protections.of_templates(np.asarray(own), given.offered, names)]
    if fit:
        others = load_raw(fit[0])
        check_templates(others, given.faces.templates.shape[1])
        fitting = read_labelled(others, fit[1], names, encoding), names, _numbers(strengths)
        compared += protections.fitted(methods or [DEFAULT_METHOD], *fitting, seed, device)
    audit = run_audit(given, compared, seed, enrol)
    if out is not None:
        audit.save(out)
    return audit


def run_audit(
    given: AuditInput, compared: Sequence[Protection], seed: int = 0, enrol: Sequence[str] = ()
) -> Audit:
    """`enrol` has the arguments by which `enroll` would take the same people and modules."""
    audited = populations(given.faces, seed)
    results = measure(given, audited, compared, seed)
    table, first = decision_table(compared, results), results[0]
    level, advice, command = None, list[str](), None
    if first.modules:
        level, advice = verdict.recommend(table, max(audited, key=lambda own: own.repeats).name)
        words = "aspecd-fr", "enroll", "site.gallery", *(enrol or ["PHOTOS"])
        command = f"{shlex.join(words)} --privacy {level} --key ~/keys/site.key"
    advised = next(result for result in results if result.privacy == level)
    return Audit(
        table=table,
        verdict=verdict.findings(table, level or "protected", advised),
        cautions=verdict.cautions(given, audited, advised),
        privacy=level,
        recommendation=advice,
        command=command,
        methods=results,
        populations={
            own.name: {"people": own.size, "templates": len(own.people), "classes": own.classes}
            for own in audited
        },
        labels="model-labelled" if given.guessed else "given",
        model_labelled=given.guessed,
        people="named" if given.named else "guessed",
        inputs={"offered": given.offered, "skipped": given.skipped},
        date=date.today().isoformat(),
        version=__version__,
        seed=seed,
    )


def _check_options(
    people: StrPath | Array,
    out: StrPath | None,
    seed: int,
    protected: object,
    fit: object,
    strengths: object,
    names_modules: bool,
) -> None:
    """Whatever can be refused before the long work starts."""
    path = None if isinstance(people, np.ndarray) else Path(people)
    if path and not path.is_dir() and path.suffix.lower() != ".npy":
        if not path.exists() and not str(path).startswith("postgres"):
            raise InputError(f"{people} does not exist")
        raise InputError(
            f"{people} is neither a folder of photos nor a .npy file of raw templates. A gallery "
            "holds no raw templates, so audit the photos that it was enrolled from"
        )
    if protected is not None and (names_modules or fit or (path and path.is_dir())):
        raise InputError(
            "protected templates are audited beside a file of raw ones, and in place of any "
            "method, modules, privacy level or fit"
        )
    if strengths and not fit:
        raise InputError("strengths go with a fit")
    if seed < 0:
        raise InputError("the seed must not be negative")
    if out is not None:
        require_extra("audit", "jinja2")
        if Path(out).is_file():
            raise InputError(f"{out} is a file, but the report needs a folder")
        require_writable(Path(out), "name another folder for the report")


def _classifying(sets: Sequence[ModuleSet], pack: StrPath | None) -> ModuleSet:
    able = (own for own in sets if isinstance(own.module(own.strictest), Classifying))
    return next(able, None) or modules_for_pack(pack, None, None)


def _options(**values: StrPath | None) -> list[str]:
    given = ((f"--{name}", os.fspath(value)) for name, value in values.items() if value)
    return [word for option in given for word in option]


def _listed(values: str | Iterable[object] | None) -> list[str]:
    return values.split(",") if isinstance(values, str) else [str(own) for own in values or ()]


def _numbers(strengths: str | Sequence[float] | None) -> list[float]:
    try:
        return [float(text) for text in _listed(strengths or "0.5,1,2")]
    except ValueError:
        raise InputError(f"strengths are numbers, not {strengths!r}") from None

"""`train` and `audit`."""

import shlex
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aspecd_fr.cli.output import DONE, complain, emit, summarise
from aspecd_fr.errors import InputError, require_extra

if TYPE_CHECKING:
    from aspecd_fr.training.train import Training

_AUDIT_PACKAGES = "sklearn", "matplotlib", "jinja2"


def train(args: Namespace) -> int:
    from aspecd_fr.training.card import write_card
    from aspecd_fr.training.fairface import CREDIT
    from aspecd_fr.training.job import TrainingJob, save_modules

    if args.dataset:
        require_extra("train", *_AUDIT_PACKAGES)
    if args.out and Path(args.out).is_file():
        raise InputError(f"{args.out} is a file; --out names a folder")
    job = _job(TrainingJob, args)
    training = job.run()
    path = save_modules(training.modules, args.out)
    credit = " ".join(filter(None, [args.dataset and CREDIT, args.credit])) or "the operator's own."
    card = write_card(training, _command(job, args), credit)
    path.with_suffix(".md").write_text(card, encoding="utf-8")
    if args.dataset:
        _audit_result(training, path.parent / "audit", args)
    if args.json:
        emit({"modules": str(path), "profiles": list(training.modules.profiles)})
    use = (
        f"Use them with --modules {args.out}."
        if args.out
        else f"They are now the default for {training.modules.recogniser.name}; "
        "galleries and saved protectors keep their own."
    )
    summarise(f"Wrote {path}, and its card. {use}", args.json)
    return DONE


def audit(args: Namespace) -> int:
    require_extra("audit", *_AUDIT_PACKAGES)
    from aspecd_fr.audit.job import AuditJob

    results = _job(AuditJob, args).run()
    if args.json:
        shown = {name: results[name] for name in ("verdict", "cautions", "labels")}
        emit(shown | {"headline": results["methods"][0]["headline"]})
    _tell(results, Path(args.out), args.json)
    return DONE


def _audit_result(training: "Training", out: Path, args: Namespace) -> None:
    from aspecd_fr.audit.report import audit_into
    from aspecd_fr.audit.subjects import existing

    try:
        subject = existing(training.modules, None)
        _tell(
            audit_into(out, training.aside, [subject], bool(args.photos), args.seed), out, args.json
        )
    except InputError as error:
        complain(f"the modules were not audited: {error}")


def _tell(results: dict[str, Any], out: Path, as_json: bool) -> None:
    for line in [*results["verdict"], *results["cautions"], f"See {out / 'report.html'}."]:
        summarise(line, as_json)


def _job(kind: Any, args: Namespace) -> Any:
    return kind(**{field.name: getattr(args, field.name) for field in fields(kind)})


def _command(job: Any, args: Namespace) -> str:
    """How to make the modules again, with files by name alone: a card may be passed on."""
    words = ["aspecd-fr", "train"]
    for field in fields(job):
        value = getattr(job, field.name)
        if value != field.default:
            words += [] if field.name == "templates" else [f"--{field.name}"]
            words.append(Path(str(value)).name)
    return shlex.join(words + (["--out", Path(args.out).name] if args.out else []))

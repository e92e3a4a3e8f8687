"""`audit`."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from aspecd_fr.cli.commands import argument, command, shared
from aspecd_fr.cli.output import DONE, SOME_SKIPPED, emit, summarise
from aspecd_fr.names import PRIVACIES

if TYPE_CHECKING:
    from aspecd_fr.training.train import Training

AUDIT_PACKAGES = ("jinja2",)


@command(
    "audit",
    "measure what protected templates still leak, and what protection costs",
    argument(
        "people", metavar="RAW.npy|PHOTOS", help="raw templates, or a folder of people's folders"
    ),
    argument(
        "--labels",
        metavar="L.csv",
        help="a person column and attributes: a row a template, or for photos a row a person",
    ),
    argument(
        "--protected",
        metavar="OWN.npy",
        help="audit what another program made of RAW.npy, row for row",
    ),
    argument(
        "--privacy",
        choices=PRIVACIES,
        help="audit only this level (default: all three)",
    ),
    *shared("encoding suppress pack device seed"),
    argument("--out", required=True, metavar="DIR", help="for report.html and results.json"),
    argument("--method", metavar="A,B", help="methods side by side; the first is judged"),
    argument("--modules", metavar="DIR", action="append", help="may be given several times"),
    argument(
        "--fit",
        nargs=2,
        metavar=("RAW.npy", "L.csv"),
        help="other people's templates, to fit the methods to at several strengths",
    ),
    argument("--strengths", metavar="S,T", help="with --fit (default: 0.5,1,2)"),
)
def audit(args: Namespace) -> int:
    from aspecd_fr.audit.job import audit_people

    options = "out labels protected suppress privacy method modules fit strengths encoding pack"
    chosen = {name: getattr(args, name) for name in options.split()}
    result = audit_people(args.people, device=args.device, seed=args.seed, **chosen)
    if args.json:
        shown = "table", "verdict", "cautions", "privacy", "recommendation", "command", "labels"
        fields = {name: getattr(result, name) for name in shown}
        emit(fields | {"headline": result.methods[0].headline})
    _tell(str(result).splitlines(), Path(args.out), args.json)
    return SOME_SKIPPED if result.inputs["skipped"] else DONE


def audit_training(training: "Training", out: Path, args: Namespace) -> None:
    """Audit new modules on the people who were set aside from their fit."""
    from aspecd_fr.audit.inputs import AuditInput
    from aspecd_fr.audit.job import run_audit
    from aspecd_fr.audit.protections import of_modules

    faces = training.aside.undamaged()
    given = AuditInput(faces, len(faces), named=False)  # the data set names nobody
    result = run_audit(given, of_modules([training.modules], None, every_level=True), args.seed)
    result.save(out)
    largest = max(result.populations, key=lambda name: result.populations[name]["people"])
    lines = [
        f"Among {result.populations[largest]['people']:,} people of {largest} who were set aside, "
        f"{name} is read from a protected template with an AUC of "
        f"{leaks['one_template'].auc:.2f}, where 0.50 is guessing."
        for name, leaks in result.methods[0].populations[largest].attributes.items()
        if name in result.methods[0].suppress
    ]
    _tell(lines, out, args.json)


def _tell(lines: list[str], out: Path, as_json: bool) -> None:
    for line in [*lines, "", f"The report is in {out / 'report.html'}."]:
        summarise(line, as_json)


COMMANDS = [audit]

"""`train`."""

import inspect
from argparse import Namespace

from aspecd_fr.cli.audit import AUDIT_PACKAGES, audit_training
from aspecd_fr.cli.commands import argument, command, shared
from aspecd_fr.cli.output import DONE, complain, emit, summarise
from aspecd_fr.errors import InputError, require_extra


@command(
    "train",
    "make modules for another recogniser, or add an attribute to the modules that exist",
    argument("templates", nargs="?", metavar="RAW.npy", help="raw templates, with --labels"),
    argument(
        "--dataset",
        metavar="NAME_OR_DIR",
        help="fairface to download FairFace (2 GB), or a folder that holds it",
    ),
    argument(
        "--photos",
        metavar="DIR",
        action="append",
        help="a further folder of faces, not of the people whom you enrol; may be repeated",
    ),
    *shared("labels encoding suppress recogniser seed method modules privacy pack device"),
    argument("--out", metavar="DIR", help="default: install the modules for their recogniser"),
    argument("--strength", type=float, default=1.0, help="more hides more, and misses more pairs"),
    argument("--credit", metavar="TEXT", help="the data's credits and terms, for the card"),
)
def train(args: Namespace) -> int:
    if args.dataset:  # the run ends with an audit
        require_extra("train", *AUDIT_PACKAGES)
    from aspecd_fr.training import job

    options = inspect.signature(job.train).parameters.keys() & vars(args).keys()
    made = job.train(**{name: getattr(args, name) for name in options})
    if args.dataset:
        try:
            audit_training(made.training, made.modules.parent / "audit", args)
        except InputError as error:  # the modules are saved all the same
            complain(f"the modules were not audited: {error}")
    if args.json:
        paths = {"modules": str(made.modules), "card": str(made.card)}
        emit(paths | {"profiles": made.profiles, "privacies": made.privacies})
    use = (
        f"Use them with --modules {args.out}."
        if args.out
        else f"Every command now finds them for the recogniser {made.recogniser}. Galleries and "
        "saved protectors keep the modules that they were made with."
    )
    summarise(f"Wrote the modules to {made.modules}, with a card beside them. {use}", args.json)
    return DONE


COMMANDS = [train]

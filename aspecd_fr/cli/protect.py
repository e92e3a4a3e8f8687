"""`protect`."""

from argparse import Namespace
from typing import TYPE_CHECKING

import aspecd_fr
from aspecd_fr.cli.commands import MODELS, argument, command, shared
from aspecd_fr.cli.migration_report import report
from aspecd_fr.cli.output import DONE, emit, summarise
from aspecd_fr.names import DEFAULT_SUPPRESS

if TYPE_CHECKING:
    from aspecd_fr import Protector


@command(
    "protect",
    "move an existing app over: protect its stored embeddings, and advise its new threshold",
    argument(
        "source",
        metavar="OLD",
        help="a pickle, .npy, .npz, JSON or JSON lines file, or a FAISS index",
    ),
    argument("target", metavar="NEW", help="the protected copy to write, in the same form"),
    argument(
        "--old-threshold", type=float, metavar="COSINE", help="the app's cosine threshold so far"
    ),
    argument(
        "--old-distance",
        type=float,
        metavar="D",
        help="the app's threshold so far, if it is a distance",
    ),
    argument(
        "--metric",
        choices=("l2", "l2-squared", "cosine-distance"),
        help="which distance the app uses",
    ),
    argument(
        "--normalised",
        action="store_true",
        help="the app normalises the stored embeddings before it compares them",
    ),
    *shared("suppress balance"),
    *MODELS,
    argument("--old-key", metavar="FILE", help="the key that the store has so far"),
)
def protect(args: Namespace) -> int:
    protector = _protector(args)
    names = "balance", "old_threshold", "old_distance", "metric", "normalised", "old_key"
    options = {name: getattr(args, name) for name in names}
    result = aspecd_fr.protect_store(protector, args.source, args.target, **options)
    if args.json:
        emit(
            {
                "source": args.source,
                "target": args.target,
                "protector": str(result.protector),
                "templates": int(result),
                "suppress": protector.suppress,
                "privacy": protector.modules.privacy,
                "batch": result.batch,
                "threshold": round(protector.threshold(), 4),
                "advised_threshold": result.advised_threshold,
                "equivalent_threshold": result.threshold and round(result.threshold, 4),
                "equivalent_distance": result.distance and round(result.distance, 4),
                "advice": result.advice,
                "removed": result.removed,
                "leftovers": result.leftovers,
            }
        )
    for line in report(args, protector, result):
        summarise(line, args.json)
    return DONE


def _protector(args: Namespace) -> "Protector":
    """To change a store's level or key, the protector beside it supplies all that is to stay."""
    from aspecd_fr.migration.conversion import saved_protector
    from aspecd_fr.protection.keys import find_key

    if not find_key(args.key):  # a store keeps its key unless another is named
        args.key = args.old_key
    suppress, modules, saved = args.suppress, args.modules, saved_protector(args.source)
    if modules is None and saved.is_file():
        modules = saved
        if suppress is None and not (args.privacy or args.old_key or find_key(args.key)):
            suppress = DEFAULT_SUPPRESS
        if args.old_key:
            modules = aspecd_fr.Protector.load(saved, args.old_key).modules.locked(None)
    options = {name: getattr(args, name) for name in ("method", "pack", "privacy", "key")}
    return aspecd_fr.Protector(suppress, modules=modules, **options)


COMMANDS = [protect]

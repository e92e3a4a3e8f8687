"""`keygen`."""

from argparse import Namespace

import aspecd_fr
from aspecd_fr.cli.commands import argument, command
from aspecd_fr.cli.output import DONE, emit, summarise


@command("keygen", "write a new secret key", argument("file"))
def keygen(args: Namespace) -> int:
    from aspecd_fr.protection.keys import KEEP_THE_KEY

    aspecd_fr.keygen(args.file)
    if args.json:
        emit({"key": args.file})
    summarise(f"Wrote {args.file}. {KEEP_THE_KEY}", args.json)
    return DONE


COMMANDS = [keygen]

"""`doctor`."""

from argparse import Namespace

from aspecd_fr.cli.commands import command, shared
from aspecd_fr.cli.output import DONE, FAILED, emit, show


@command(
    "doctor", "say what is in use, and how to fix what is wrong", *shared("modules pack device")
)
def doctor(args: Namespace) -> int:
    from aspecd_fr.diagnosis import diagnose

    code = DONE
    for finding in diagnose(args.pack, args.device, args.modules):
        code = code if finding.ok else FAILED
        if args.json:
            emit(finding)
            continue
        show(f"{'ok' if finding.ok else 'PROBLEM':9}{finding.check:11}{finding.detail}")
        if finding.cure:
            show(f"{'':20}{finding.cure}")
    return code


COMMANDS = [doctor]

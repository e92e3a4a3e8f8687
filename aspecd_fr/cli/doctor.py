"""`doctor`."""

from argparse import Namespace

from aspecd_fr.cli.output import DONE, FAILED, emit, show
from aspecd_fr.diagnosis import diagnose


def doctor(args: Namespace) -> int:
    code = DONE
    for finding in diagnose(args.pack, args.device):
        code = code if finding.ok else FAILED
        if args.json:
            emit(finding)
            continue
        show(f"{'ok' if finding.ok else 'PROBLEM':9}{finding.check:11}{finding.detail}")
        if finding.cure:
            show(f"{'':20}{finding.cure}")
    return code

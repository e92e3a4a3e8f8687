"""The entry point: every failure becomes one line and exit code 2.

The commands are imported late, so that Ctrl-C during start-up is such a failure too.
"""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

_interrupted = False


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _dispatch(argv)
    except (Exception, KeyboardInterrupt) as error:
        from aspecd_fr.cli.failures import explain
        from aspecd_fr.cli.output import FAILED, complain

        # A library that is interrupted while it loads raises an error of its own.
        complain(explain(KeyboardInterrupt() if _interrupted else error))
        return FAILED


def _dispatch(argv: Sequence[str] | None) -> int:
    from aspecd_fr import progress
    from aspecd_fr.batching import cores
    from aspecd_fr.cli.commands import build_parser
    from aspecd_fr.cli.listing import COMMANDS
    from aspecd_fr.cli.output import stdout_for_results
    from aspecd_fr.errors import InputError

    if sys.stdout is None:
        raise InputError(f"the output is closed; to discard it, send it to {os.devnull}")
    args = build_parser(COMMANDS).parse_args(argv)
    # OpenBLAS and FAISS would start a thread for each of the host's cores, whatever the quota.
    os.environ.setdefault("OMP_NUM_THREADS", str(cores()))
    progress.visible = True
    with stdout_for_results(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a library's warning would hold nothing to act on
        code: int = args.run(args)
    sys.stdout.flush()
    return code


def run() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    if sys.stderr is None:  # or the next file to be opened would get what libraries write there
        _discard(2)
        sys.stderr = os.fdopen(2, "w")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name that the console lacks must not end a run
            stream.reconfigure(errors="backslashreplace")
    try:
        sys.exit(main())
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again at exit, and print a traceback
                _discard(stream.fileno())
        gc.freeze()  # collecting the libraries' objects would add a tenth to a short command


def _interrupt(*_: object) -> None:
    global _interrupted
    _interrupted = True
    raise KeyboardInterrupt


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

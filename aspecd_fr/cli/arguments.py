"""The commands and their options. Nothing heavy is imported, so `--help` answers at once."""

import argparse
from typing import Any, NoReturn

from aspecd_fr import __version__
from aspecd_fr.cli.output import FAILED, without_passwords

_EXIT_CODES = (
    "Exit codes: 0 done, or a match; 1 no match (verify A B); 2 any failure; "
    "3 finished, but some inputs were skipped."
)
_GALLERY = "a gallery file, or a postgresql:// URL"
_PHOTOS = "photos, or folders whose subfolders are people"
_SHARED: dict[str, dict[str, Any]] = {
    "suppress": {"metavar": "A,B", "help": "attributes to remove (default: ethnicity,gender)"},
    "method": {
        "metavar": "NAME",
        "help": "transport (default), aspecd (the paper's), or a plugin's",
    },
    "modules": {"metavar": "DIR", "help": "modules made by train (default: the recogniser's own)"},
    "pack": {"metavar": "NAME_OR_DIR", "help": "InsightFace pack (default: buffalo_sc)"},
    "device": {
        "choices": ("auto", "cpu", "cuda"),
        "default": "auto",
        "help": "cuda never falls back",
    },
    "fmr": {
        "type": float,
        "metavar": "RATE",
        "help": "false match rate (default: 1e-4 a pair to verify, 1e-3 a search)",
    },
    "person": {"metavar": "NAME", "help": "whom all of the photos are of"},
    "face": {"type": int, "metavar": "N", "help": "in a group photo, the Nth face from the left"},
    "manifest": {"metavar": "M.csv", "help": "columns person,photo, and optionally suppress,face"},
    "templates": {"metavar": "RAW.npy", "help": "embeddings that an app already has, a row each"},
    "labels": {"metavar": "L.csv", "help": "a row a template, with a person column"},
    "recogniser": {"metavar": "NAME", "help": "names the maker of templates that no pack made"},
    "seed": {"type": int, "default": 0, "help": "the same seed gives the same result"},
    "json": {"action": "store_true", "help": "one JSON object a line; all else goes to stderr"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f"{self.prog}: {without_passwords(message)} (see {self.prog} --help)\n")


class _Command(_Parser):
    """Lets options stand between a command's other arguments."""

    _mixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._mixing:
            return super().parse_known_args(args, namespace)
        self._mixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._mixing = False


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="aspecd-fr",
        description="Face recognition on templates from which chosen attributes are removed.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"aspecd-fr {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Command)

    def command(handler: str, name: str, purpose: str, shared: str = "") -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=purpose, description=purpose, epilog=_EXIT_CODES)
        own.set_defaults(handler=handler)
        for option in [*shared.split(), "json"]:
            own.add_argument(f"--{option}", **_SHARED[option])
        return own

    _add_recognition(command)
    _add_records(command)
    _add_templates(command)
    command("doctor:doctor", "doctor", "say what is in use, and how to mend it", "pack device")
    return parser


def _add_recognition(command: Any) -> None:
    models = "method modules pack device"
    own = command(
        "enrol:enroll",
        "enroll",
        "add people to a gallery, which is made if need be",
        f"person face manifest templates labels suppress {models}",
    )
    own.add_argument("gallery", help=_GALLERY)
    own.add_argument("photos", nargs="*", help=_PHOTOS)
    own.add_argument("--ray", metavar="ADDRESS", help="spread the work over this Ray cluster")

    own = command("match:search", "search", "name every face in photos", f"templates fmr {models}")
    own.add_argument("gallery", help=_GALLERY)
    own.add_argument("photos", nargs="*", help="photos, or folders of them")
    own.add_argument(
        "--top", type=int, default=5, metavar="K", help="candidates a face (default: 5)"
    )

    own = command(
        "match:verify", "verify", "are two photos of one person?", f"suppress fmr {models}"
    )
    own.add_argument("photos", nargs="*", metavar="PHOTO", help="two photos")
    own.add_argument("--pairs", metavar="P.csv", help="columns first,second, and optionally same")
    own.add_argument(
        "--face",
        metavar="N[,M]",
        help="the Nth face from the left in group photos; N,M for the first and the second photo",
    )


def _add_records(command: Any) -> None:
    own = command("records:forget", "forget", "erase people")
    own.add_argument("gallery", help=_GALLERY)
    own.add_argument("people", nargs="+", metavar="person")

    own = command("records:tighten", "tighten", "suppress more for people, without their photos")
    own.add_argument("gallery", help=_GALLERY)
    own.add_argument("people", nargs="*", metavar="person")
    own.add_argument("--everyone", action="store_true", help="all who are enrolled")
    own.add_argument("--suppress", required=True, metavar="A,B", help="attributes to remove too")

    command("records:list_people", "list", "who is enrolled").add_argument("gallery", help=_GALLERY)
    own = command("records:info", "info", "what a gallery was made with, and its thresholds", "fmr")
    own.add_argument("gallery", help=_GALLERY)

    own = command("records:export", "export", "all that a gallery holds about a person, as JSON")
    own.add_argument("gallery", help=_GALLERY)
    own.add_argument("person")
    own.add_argument("--out", metavar="FILE", help="a file that only its owner can read")

    own = command(
        "records:copy", "copy", "back up a gallery in use, or move it to or from a server"
    )
    own.add_argument("gallery", help=_GALLERY)
    own.add_argument("target", help="a new file, or the URL of a database without a gallery")

    own = command(
        "enrol:reenroll",
        "reenroll",
        "enrol a gallery's people into a new one, with newer modules and the same consent",
        "manifest method modules pack device",
    )
    own.add_argument("old", help=_GALLERY)
    own.add_argument("gallery", metavar="new", help=_GALLERY)
    own.add_argument("photos", nargs="*", default=[], help=_PHOTOS)
    own.set_defaults(person=None, face=None, suppress=None)


def _add_templates(command: Any) -> None:
    own = command(
        "convert:embed",
        "embed",
        "write raw, unprotected templates and their CSV, to train or audit on",
        "person face manifest pack device",
    )
    own.add_argument("photos", nargs="*", help=_PHOTOS)
    own.add_argument("--out", required=True, metavar="RAW.npy")
    own.set_defaults(suppress=None)

    own = command(
        "convert:protect",
        "protect",
        "protect stored embeddings: a NumPy file or a FAISS index",
        "suppress method modules pack device",
    )
    own.add_argument("source", metavar="RAW")
    own.add_argument("target", metavar="OUT")
    own.add_argument(
        "--old-threshold",
        type=float,
        metavar="COSINE",
        help="the app's threshold so far, to get the one with the same false match rate",
    )

    own = command(
        "research:train",
        "train",
        "fit modules to labelled templates, to your own people, or to a public data set",
        "labels suppress method modules pack recogniser device seed",
    )
    own.add_argument("templates", nargs="?", metavar="RAW.npy")
    own.add_argument("--photos", metavar="DIR", help="your own photos; they need no labels")
    own.add_argument(
        "--dataset",
        metavar="NAME_OR_DIR",
        help="fairface, fairface:0.25, or a folder that holds it",
    )
    own.add_argument("--out", metavar="DIR", help="default: install them for their recogniser")
    own.add_argument("--strength", type=float, default=1.0, help="more hides more, and costs more")
    own.add_argument("--credit", metavar="TEXT", help="the data's credits and terms, for the card")

    own = command(
        "research:audit",
        "audit",
        "measure what protected templates still leak, and what protection costs",
        "labels suppress pack device seed",
    )
    own.add_argument("templates", metavar="RAW.npy")
    own.add_argument("--out", required=True, metavar="DIR", help="for report.html and results.json")
    own.add_argument("--method", metavar="A,B", help="methods side by side; the first is judged")
    own.add_argument("--modules", metavar="DIR", action="append", help="may be given several times")
    own.add_argument(
        "--fit",
        nargs=2,
        metavar=("RAW.npy", "L.csv"),
        help="other people's templates, to fit the methods to at several strengths",
    )
    own.add_argument("--strengths", metavar="S,T", help="with --fit (default: 0.5,1,2)")

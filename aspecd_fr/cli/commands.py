"""Declaring a command beside its code.

A command's file imports nothing heavy at its top, so that `--help` answers at once.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from aspecd_fr import __version__
from aspecd_fr.cli.output import FAILED, without_passwords
from aspecd_fr.names import PRIVACIES

Handler = Callable[[argparse.Namespace], int]
Argument = tuple[str, dict[str, Any]]

_EXIT_CODES = (
    "Exit codes: 0 done, or a match; 1 no match (verify A B); 2 any failure; "
    "3 finished, but some inputs were skipped."
)
_SHARED_OPTIONS: dict[str, dict[str, Any]] = {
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
    "templates": {"metavar": "STORE", "help": "an app's embeddings: .npy, .npz, pickle or JSON"},
    "labels": {"metavar": "L.csv", "help": "a row a template, with a person column"},
    "recogniser": {"metavar": "NAME", "help": "names the maker of templates that no pack made"},
    "encoding": {"metavar": "NAME", "help": "of a table that is not UTF-8, such as cp1251"},
    "privacy": {
        "choices": PRIVACIES,
        "help": "a stronger level hides more, and misses more genuine pairs (default: standard)",
    },
    "balance": {
        "action": argparse.BooleanOptionalAction,
        "help": "edit the templates of people who are stored together, which hides more, except "
        "from whoever has their photos (default: only in a sealed gallery)",
    },
    "key": {"metavar": "FILE", "help": "the file of the secret key (default: ASPECD_FR_KEY)"},
    "seed": {"type": int, "default": 0, "help": "the same seed gives the same result"},
    "json": {"action": "store_true", "help": "one JSON object a line; all else goes to stderr"},
}


@dataclass(frozen=True)
class Command:
    name: str
    purpose: str
    arguments: tuple[Argument, ...]
    run: Handler


def command(name: str, purpose: str, *arguments: Argument) -> Callable[[Handler], Command]:
    return lambda run: Command(name, purpose, (*arguments, *shared("json")), run)


def argument(name: str, **settings: Any) -> Argument:
    """With the settings of `argparse`'s `add_argument`."""
    return name, settings


def shared(names: str) -> list[Argument]:
    """Options that mean the same in every command that has them."""
    return [(f"--{name}", _SHARED_OPTIONS[name]) for name in names.split()]


GALLERY = argument("gallery", help="a gallery file, or a postgresql:// URL")
PHOTOS = argument(
    "photos", nargs="*", default=[], help="photos, or folders whose subfolders are people"
)
MODELS = shared("method modules privacy key pack device")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f"{self.prog}: {without_passwords(message)} (see {self.prog} --help)\n")


class _CommandParser(_Parser):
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


def build_parser(commands: Iterable[Command]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="aspecd-fr",
        description="Face recognition on templates from which chosen attributes are removed.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"aspecd-fr {__version__}")
    parsers = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_CommandParser)
    for each in commands:
        own = parsers.add_parser(
            each.name, help=each.purpose, description=each.purpose, epilog=_EXIT_CODES
        )
        own.set_defaults(run=each.run)
        for name, settings in each.arguments:
            own.add_argument(name, **settings)
    return parser

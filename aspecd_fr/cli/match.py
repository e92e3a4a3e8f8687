"""`search` and `verify`."""

from aspecd_fr.cli import search, verify

COMMANDS = [*search.COMMANDS, *verify.COMMANDS]

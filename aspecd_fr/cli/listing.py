"""Every command, in the order of `--help`."""

from aspecd_fr.cli import (
    audit,
    doctor,
    embed,
    enrol,
    erasure,
    keygen,
    protect,
    records,
    search,
    serve,
    train,
    verify,
)

_FILES = (
    enrol,
    search,
    verify,
    records,
    erasure,
    keygen,
    serve,
    embed,
    protect,
    train,
    audit,
    doctor,
)

COMMANDS = [command for file in _FILES for command in file.COMMANDS]

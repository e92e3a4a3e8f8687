"""Every command, in the order of `--help`."""

from aspecd_fr.cli import (
    audit,
    doctor,
    embed,
    enrol,
    erasure,
    protect,
    records,
    search,
    serve,
    train,
    verify,
)

_FILES = enrol, search, verify, records, erasure, serve, embed, protect, train, audit, doctor

COMMANDS = [command for file in _FILES for command in file.COMMANDS]

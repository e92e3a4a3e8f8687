"""Helpers that the tests of galleries share."""

from pathlib import Path

import numpy as np


def traces_of(gallery, person):
    """Pieces of their template, their codes, and their photos' digests."""
    register = gallery._parts.register
    record = register.find([person])[person]
    block, slot = divmod(record.number, register.block_size)
    code = register.slots(block, register.state().stamp(block))["code"][slot].tobytes()
    template = np.asarray(record.template, "<f2").tobytes()
    return [
        *(template[at : at + 16] for at in (0, 500, 1008)),
        code[:12],
        code[-12:],
        *record.digests,
    ]


def files_of(place):
    """Every byte of a gallery's folder, or of its database's files on the server's disk."""
    if "://" not in str(place):
        return b"".join(path.read_bytes() for path in Path(place).parent.iterdir())
    import psycopg

    with psycopg.connect(place, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        rows = connection.execute(
            "SELECT pg_read_binary_file(path || '/' || name, 0, 1 << 29, true) FROM pg_database,"
            " concat('base/', oid) path, pg_ls_dir(path) name WHERE datname = current_database()",
            binary=True,
        )
        return b"".join(content or b"" for (content,) in rows)


def as_user(url, user):
    return f"postgresql://{user}@{url.split('@')[-1]}"


def empty(place):
    """The same place, with its gallery lost."""
    if "://" not in str(place):
        Path(place).unlink(missing_ok=True)
        return place
    import psycopg

    with psycopg.connect(place, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS aspecd_fr CASCADE")
    return place

"""`embed`."""

from argparse import Namespace
from pathlib import Path

from aspecd_fr.cli.commands import PHOTOS, argument, command, shared
from aspecd_fr.cli.hints import with_hint
from aspecd_fr.cli.inputs import exactly_one, photo_entries
from aspecd_fr.cli.output import DONE, SOME_SKIPPED, count, emit, show, summarise
from aspecd_fr.errors import InputError
from aspecd_fr.files import private_file, refuse_to_overwrite
from aspecd_fr.progress import track
from aspecd_fr.readers.tables import write_table


@command(
    "embed",
    "write raw, unprotected templates and their CSV, to train or audit on",
    PHOTOS,
    *shared("person face manifest encoding pack device"),
    argument("--out", required=True, metavar="RAW.npy"),
)
def embed(args: Namespace) -> int:
    import numpy as np

    from aspecd_fr.faces.engine import Job, load_engine

    exactly_one(photos=args.photos, manifest=args.manifest)
    out = Path(args.out)
    if out.suffix.lower() != ".npy":
        raise InputError(f"--out must end in .npy, so that its CSV can lie beside it, not {out}")
    refuse_to_overwrite(out, out.with_suffix(".csv"))
    entries, refused = photo_entries(args)
    analyses = load_engine(args.pack, args.device).analyse(Job(e.photo, e.face) for e in entries)
    outcomes = [(result.photo, result.person, result.reason, result.code) for result in refused]
    templates, rows = [], []
    for entry, analysis in zip(track(entries, "embedding", unit="photos"), analyses, strict=True):
        outcomes.append((str(entry.photo), entry.person, analysis.reason, analysis.code))
        if analysis.faces:
            templates.append(analysis.faces[0].template)
            terms = str(entry.suppress or ""), str(entry.expires or "")
            rows.append((entry.person, str(entry.photo), *terms))
    for photo, person, reason, code in outcomes:
        if args.json:
            status = "skipped" if reason else "embedded"
            emit(
                {"photo": photo, "person": person, "status": status, "reason": reason, "code": code}
            )
        elif reason:
            show(f"skipped {photo}: {with_hint(reason, code)}")
    if not templates:
        raise InputError("no photo gave a template, so nothing was written")
    with private_file(out) as draft, draft.open("wb") as file:
        np.save(file, np.array(templates))
        columns = zip(
            ("person", "photo", "suppress", "expires"), zip(*rows, strict=True), strict=True
        )
        used = {name: cells for name, cells in columns if any(cells)}
        write_table(out.with_suffix(".csv"), list(used), zip(*used.values(), strict=True))
    summarise(
        f"Wrote {count(len(templates), 'raw template')} to {out}, and their people to "
        f"{out.with_suffix('.csv')}. They are not protected: delete them when you are done.",
        args.json,
    )
    return SOME_SKIPPED if len(templates) < len(outcomes) else DONE


COMMANDS = [embed]

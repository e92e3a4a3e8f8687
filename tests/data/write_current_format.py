"""Writes format-N.sqlite and format-N.json for the current format, from the people of format 1.

Run it when a format is made, and again if that format changes before it is released. Never after.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from aspecd_fr import Gallery
from aspecd_fr.stores.contract import FORMAT

data = Path(__file__).parent
probes = json.loads((data / "format-1.json").read_text("utf-8"))["probes"]
path = data / f"format-{FORMAT}.sqlite"
path.unlink(missing_ok=True)
key = Path(tempfile.mkdtemp(), "key")
with (
    tempfile.TemporaryDirectory() as work,
    Gallery(shutil.copyfile(data / "format-1.sqlite", Path(work, "g"))) as first,
):
    first.copy_to(path, new_key=key)
with Gallery(path, key=key) as gallery:
    gallery.rename("p 3", "p 3, under a name too long for the room that its record was given")
    gallery.tighten("Zoë", "gender")
    gallery.forget("NA")
    gallery.enroll_templates("007", np.array(probes[0]), "gender", expires="2999-12-31")
    matches = gallery.search_templates(np.array(probes))
    expected = {
        "people": [about.to_json() for about in gallery.people()],
        "erasures": gallery.erasures()["erasures"],
        "key": key.read_text(),  # of made-up people, and of nothing else
        "probes": probes,
        "found": [match.person for match in matches],
        "scores": [match.candidates[0].score for match in matches],
    }
path.chmod(0o644)
path.with_suffix(".json").write_text(json.dumps(expected) + "\n", encoding="utf-8")

import numpy as np
from support import cli, names, strangers

from aspecd_fr import Gallery


def test_rows_keep_their_numbers_past_the_first_slice(tmp_path):
    rows = strangers(300)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(names(3), rows[[0, 256, 299]])
    np.save(tmp_path / "rows.npy", rows)
    lines = cli("search", tmp_path / "g", "--templates", tmp_path / "rows.npy", "--json").lines
    assert [line["row"] for line in lines] == list(range(300))
    assert [lines[row]["person"] for row in (0, 256, 299)] == names(3)
    rows[280] = np.nan
    np.save(tmp_path / "rows.npy", rows)
    cli("search", tmp_path / "g", "--templates", tmp_path / "rows.npy").refused("row 280")

import json
import re
import runpy
import sys

import numpy as np
import pytest
from support import ROOT, again, strangers

from aspecd_fr import Protector

RECIPE = ROOT / "examples/migrate_pgvector.py"


def test_the_recipe_can_be_interrupted_and_run_again(url, tmp_path, monkeypatch, capsys):
    import psycopg

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", url])
    raw = strangers(520).astype(np.float32)
    with psycopg.connect(url, autocommit=True) as database:
        run = database.execute
        if not run("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchone():
            pytest.skip("needs pgvector")
        run("CREATE EXTENSION vector")
        run("CREATE TABLE faces (id int PRIMARY KEY, embedding vector(512))")
        rows = [*enumerate(str(row.tolist()) for row in raw), (999, None)]
        database.cursor().executemany("INSERT INTO faces VALUES (%s, %s)", rows)
        files = run("SELECT pg_relation_filenode('faces')").fetchone()

        run("ALTER TABLE faces ADD CONSTRAINT fault CHECK (id != 510) NOT VALID")
        with pytest.raises(psycopg.errors.CheckViolation):
            runpy.run_path(str(RECIPE))
        assert (
            0
            < run("SELECT count(*) FROM faces WHERE vector_norm(embedding) < 2").fetchone()[0]
            < 520
        )
        run("ALTER TABLE faces DROP CONSTRAINT fault")
        runpy.run_path(str(RECIPE))

        protector = Protector.load("faces.protector")
        stored = run("SELECT embedding::text FROM faces WHERE id < 999 ORDER BY id")
        assert np.allclose([json.loads(text) for (text,) in stored], protector(raw), atol=1e-5)
        assert run("SELECT pg_relation_filenode('faces')").fetchone() != files
        (distance,) = re.findall(r"distance ([\d.]+)", capsys.readouterr().out)
        for probe, expected in ((again(raw[7:8]), [(7,)]), (strangers(1, seed=9), [])):
            values = str(protector(probe[0]).tolist()), float(distance)
            assert (
                run("SELECT id FROM faces WHERE embedding <=> %s < %s", values).fetchall()
                == expected
            )


def test_the_manual_shows_the_recipe_as_it_is():
    code = RECIPE.read_text("utf-8").split("import aspecd_fr\n\n")[1]
    assert code in (ROOT / "docs/existing-apps.md").read_text("utf-8")

"""Protect the embeddings in a pgvector column, in place. Usage: migrate_pgvector.py URL

Stop the app and back the table up first. If this is interrupted, run it again.
"""

import json
import sys
from pathlib import Path

import psycopg

import aspecd_fr

SAVED = "faces.protector"
OLD = {"old_distance": 0.55, "metric": "cosine-distance"}  # the app's: embedding <=> probe < 0.55
PAGE = (
    "SELECT id, embedding::text FROM faces WHERE id > %s AND embedding IS NOT NULL "
    "ORDER BY id LIMIT %s"
)

with psycopg.connect(sys.argv[1], autocommit=True) as database:
    if not Path(SAVED).exists():  # the first run, while every row is still raw
        sample = [json.loads(text) for _, text in database.execute(PAGE, [-1, 4000])]
        protector = aspecd_fr.Protector(["ethnicity", "gender"])
        _, result = aspecd_fr.protect_batch(protector, sample, **OLD)
        print(f"Use the distance {result.advised_threshold} from now on.", flush=True)
        protector.save(SAVED)

    protector, last = aspecd_fr.Protector.load(SAVED), -1
    while page := database.execute(PAGE, [last, 500]).fetchall():
        # A row that is already protected comes back as it is.
        changes = [(str(protector(json.loads(text)).tolist()), key) for key, text in page]
        database.cursor().executemany("UPDATE faces SET embedding = %s WHERE id = %s", changes)
        last = page[-1][0]
    database.execute("VACUUM FULL ANALYZE faces")  # the files keep the old rows until then

"""Sorts an album by person, with a cache in JSON lines. Usage: clusterer.py PHOTO..."""

import json
import sys
from pathlib import Path

import cv2
from insightface.app import FaceAnalysis
from sklearn.cluster import DBSCAN
from sklearn.preprocessing import normalize

STORE = "album.jsonl"
app = FaceAnalysis("buffalo_sc")
app.prepare(ctx_id=-1, det_size=(160, 160))
THRESHOLD = 1.05

with Path(STORE).open("a") as cache:
    for photo in sys.argv[1:]:
        for face in app.get(cv2.imread(photo), max_num=1):
            embedding = [round(value, 3) for value in face.embedding.tolist()]
            print(json.dumps({"photo": photo, "embedding": embedding}), file=cache)

records = [json.loads(line) for line in Path(STORE).read_text().splitlines()]
vectors = normalize([record["embedding"] for record in records])
clusters = DBSCAN(eps=THRESHOLD, min_samples=1).fit_predict(vectors)
for record, cluster in zip(records, clusters, strict=True):
    print(record["photo"], "->", cluster)

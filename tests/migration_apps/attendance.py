"""Attendance with a pickle. Usage: attendance.py enrol|mark PHOTO..."""

import pickle
import sys
from pathlib import Path

import cv2
import numpy as np
from insightface.app import FaceAnalysis

STORE = "faces.pkl"
app = FaceAnalysis("buffalo_sc")
app.prepare(ctx_id=-1, det_size=(160, 160))
THRESHOLD = 0.5

known = pickle.loads(Path(STORE).read_bytes()) if Path(STORE).exists() else {}
for photo in map(Path, sys.argv[2:]):
    for face in app.get(cv2.imread(str(photo)), max_num=1):
        if sys.argv[1] == "enrol":
            known.setdefault(photo.parent.name, []).append(face.embedding)
            Path(STORE).write_bytes(pickle.dumps(known))
            continue
        scores = {
            name: max(face.normed_embedding @ own / np.linalg.norm(own) for own in embeddings)
            for name, embeddings in known.items()
        }
        best = max(scores, key=scores.get)
        print(photo, "->", best if scores[best] >= THRESHOLD else "unknown")

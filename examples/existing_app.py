"""An InsightFace app, protected by two added lines. Usage: existing_app.py PHOTO [PACK]"""

import sys

import cv2
from insightface.app import FaceAnalysis

import aspecd_fr  # added

app = FaceAnalysis(sys.argv[2] if len(sys.argv) > 2 else "buffalo_sc")
app.prepare(ctx_id=0)
aspecd_fr.protect(app, suppress=["ethnicity", "gender"])  # added

for face in app.get(cv2.imread(sys.argv[1])):
    print(face.bbox.round(), "suppressed:", *face.embedding.suppress)

"""A camera loop with FAISS. Usage: camera.py enrol PHOTO... | camera.py watch VIDEO"""

import sys
from pathlib import Path

import cv2
import faiss
import numpy as np
from insightface.app import FaceAnalysis

STORE = "faces.index"
app = FaceAnalysis("buffalo_sc")
app.prepare(ctx_id=-1, det_size=(160, 160))
THRESHOLD = 620

if sys.argv[1] == "enrol":
    index = faiss.IndexIDMap(faiss.IndexFlatL2(512))
    for number, photo in enumerate(sys.argv[2:]):
        for face in app.get(cv2.imread(photo), max_num=1):
            index.add_with_ids(face.embedding[None], np.array([number]))
    faiss.write_index(index, STORE)
    Path("names.txt").write_text("\n".join(Path(photo).parent.name for photo in sys.argv[2:]))
else:
    index, names = faiss.read_index(STORE), Path("names.txt").read_text().splitlines()
    video = cv2.VideoCapture(sys.argv[2])
    while (frame := video.read()[1]) is not None:
        for face in app.get(frame, max_num=1):
            distances, ids = index.search(face.embedding[None], 1)
            name = names[ids.item()] if distances.item() <= THRESHOLD else "unknown"
            print(int(video.get(cv2.CAP_PROP_POS_FRAMES)) - 1, "->", name)

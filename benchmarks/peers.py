"""InsightFace on a folder of photos, as a process to time. It prints the boxes that it finds.

By default this is the loop from InsightFace's README. The options are the settings that make it
faster: several processes, a smaller detector input, and embedding only the main face.
"""

import argparse
import json
import multiprocessing
import os
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def find_faces(args, paths):
    import cv2
    import onnxruntime
    from insightface.app import FaceAnalysis

    options, provider, settings = onnxruntime.SessionOptions(), "CPUExecutionProvider", {}
    if args.processes:
        cv2.setNumThreads(1)
        options.intra_op_num_threads = 1
    if args.device == "cuda":
        onnxruntime.preload_dlls()
        provider = "CUDAExecutionProvider"
        settings = {"cudnn_conv_algo_search": "HEURISTIC"} if args.processes else {}
    app = FaceAnalysis(
        args.pack, providers=[provider], provider_options=[settings], sess_options=options
    )
    app.prepare(0, det_size=args.size and tuple(args.size))
    assert all(model.session.get_providers()[0] == provider for model in app.models.values())
    found = (app.get(cv2.imread(str(path)), max_num=args.most) for path in paths)
    return [face.bbox.tolist() for faces in found for face in faces]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pack", default="buffalo_sc")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--processes", type=int, help="each of one thread")
    parser.add_argument("--size", type=int, nargs=2, help="the detector's width and height")
    parser.add_argument("--most", type=int, default=0, help="faces to embed in each photo")
    args = parser.parse_args()
    paths, count = sorted(args.folder.rglob("*.jpg")), args.processes or 1
    with multiprocessing.Pool(count) as pool:
        shares = pool.map(partial(find_faces, args), [paths[n::count] for n in range(count)], 1)
    print(json.dumps([box for share in shares for box in share]))

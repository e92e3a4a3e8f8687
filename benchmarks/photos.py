"""Work on photos, beside InsightFace. Usage: photos.py FOLDER [enroll phone verify app memory]

FOLDER has a subfolder of JPEG portraits for each person.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from common import COMMAND, alternate, peak_megabytes, run

FIVE_LINES = """
import sys, cv2
from insightface.app import FaceAnalysis
app = FaceAnalysis("buffalo_sc"); app.prepare(0)
a, b = (app.get(cv2.imread(path), max_num=1)[0].normed_embedding for path in sys.argv[1:])
print(a @ b)
"""
API = """
import sys, pathlib, aspecd_fr
entries = [aspecd_fr.Entry(p.parent.name, p) for p in pathlib.Path(sys.argv[2]).rglob("*.jpg")]
list(aspecd_fr.Gallery(sys.argv[1]).enroll_many(entries))
"""


def tuned_worker(paths):
    """The most that InsightFace's own settings give: one core, a small detector, one face."""
    import cv2
    import onnxruntime
    from insightface.app import FaceAnalysis

    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    app = FaceAnalysis("buffalo_sc", providers=["CPUExecutionProvider"], sess_options=options)
    app.prepare(0, det_size=(256, 256))
    return sum(len(app.get(cv2.imread(str(path)), max_num=1)) for path in paths)


def tuned(folder):
    paths, cores = sorted(Path(folder).rglob("*.jpg")), os.cpu_count()
    with multiprocessing.Pool(cores) as pool:
        pool.map(tuned_worker, [paths[core::cores] for core in range(cores)])


def enroll(folder, work):
    def fresh():
        return Path(tempfile.mkdtemp(dir=work), "g")

    taken = alternate(
        3,
        tuned=lambda: run(sys.executable, __file__, folder, "tuned"),
        command=lambda: run(*COMMAND, "enroll", fresh(), folder),
        api=lambda: run(sys.executable, "-c", API, fresh(), folder),
    )
    count = len(list(folder.rglob("*.jpg")))
    for name, own in taken.items():
        print(f"{count} photos, {name}: {count / own:.0f}/s, {taken['tuned'] / own:.2f} x tuned")


def phone(folder, work):
    import cv2
    import numpy as np

    grain = np.random.default_rng(1).integers(0, 12, (3024, 4032, 3), dtype=np.uint8)
    for number, path in enumerate(sorted(folder.rglob("*.jpg"))[-200:]):
        wide = cv2.copyMakeBorder(cv2.imread(str(path)), 0, 0, 42, 42, cv2.BORDER_REFLECT_101)
        (work / "phone" / str(number)).mkdir(parents=True)
        large = cv2.add(cv2.resize(wide, (4032, 3024)), grain)
        cv2.imwrite(
            str(work / "phone" / str(number) / "a.jpg"), large, [cv2.IMWRITE_JPEG_QUALITY, 92]
        )
    enroll(work / "phone", work)


def verify(folder, work):
    pair = sorted(folder.rglob("*.jpg"))[:2]
    run(*COMMAND, "enroll", work / "g", *pair)
    taken = alternate(
        9,
        script=lambda: run(sys.executable, "-c", FIVE_LINES, *pair),
        verify=lambda: run(*COMMAND, "verify", *pair),
        search=lambda: run(*COMMAND, "search", work / "g", pair[0]),
        list=lambda: run(*COMMAND, "list", work / "g"),
        info=lambda: run(*COMMAND, "info", work / "g"),
        help=lambda: run(*COMMAND, "--help"),
    )
    for name, own in taken.items():
        print(f"{name}: {own:.2f} s, {own / taken['script']:.2f} of a five-line script's time")


def app(folder, _):
    import cv2
    from insightface.app import FaceAnalysis

    import aspecd_fr

    own = FaceAnalysis("buffalo_sc")
    own.prepare(0)
    recogniser = own.models["recognition"]
    plain, protected = recogniser.session, aspecd_fr.protect(own).models["recognition"].session
    images = [cv2.imread(str(path)) for path in sorted(folder.rglob("*.jpg"))[:10]]

    def through(session):
        recogniser.session = session
        return [own.get(image) for image in images]

    taken = alternate(25, plain=lambda: through(plain), protected=lambda: through(protected))
    print(f"app.get: {100 * taken['plain']:.1f} ms, {taken['protected'] / taken['plain'] - 1:+.1%}")
    before = peak_megabytes()
    alternate(50, protected=lambda: through(protected))
    print(f"peak memory grew by {peak_megabytes() - before:.0f} MB over 500 more calls")


def memory(folder, work):
    import cv2

    import aspecd_fr

    paths = sorted(folder.rglob("*.jpg"))
    for number, path in enumerate(paths[:40]):
        side = 300 + 90 * number
        cv2.imwrite(str(work / f"{number}.jpg"), cv2.resize(cv2.imread(str(path)), (side, side)))
    paths += [*work.glob("*.jpg")] * 2
    entries = [aspecd_fr.Entry(str(n), paths[n * 7 % len(paths)]) for n in range(20_000)]
    with aspecd_fr.Gallery(work / "many") as gallery:
        for done, _ in enumerate(gallery.enroll_many(entries), 1):
            if done % 5000 == 0:
                print(f"peak memory after {done} photos: {peak_megabytes():.0f} MB")


if __name__ == "__main__":
    if sys.argv[2:] == ["tuned"]:
        sys.exit(tuned(sys.argv[1]))
    for name in sys.argv[2:] or ["enroll", "phone", "verify", "app", "memory"]:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](Path(sys.argv[1]), Path(scratch))

"""How much slower `app.get` is with the drop-in.

Usage: drop_in.py PHOTO [RUNS]

One app takes turns with and without protection. The second figure is the processor time inside
the drop-in, as a share of the plain call's duration; other work on the machine disturbs it less.
"""

import statistics
import sys
import time

import cv2
from common import seconds
from insightface.app import FaceAnalysis

import aspecd_fr


class Timed:
    """Adds up the processor time that this thread spends in a session."""

    def __init__(self, session):
        self.session, self.spent = session, 0.0

    def run(self, *args):
        start = time.thread_time()
        outputs = self.session.run(*args)
        self.spent += time.thread_time() - start
        return outputs


def main(photo, runs=200):
    app = FaceAnalysis("buffalo_sc", providers=["CPUExecutionProvider"])
    app.prepare(ctx_id=-1, det_size=(640, 640))
    image, recogniser = cv2.imread(photo), app.models["recognition"]
    plain = recogniser.session
    inner = recogniser.session = Timed(plain)
    outer = Timed(aspecd_fr.protect(app).models["recognition"].session)

    def get(session):
        recogniser.session = session
        return seconds(lambda: app.get(image))

    get(outer)
    inner.spent = outer.spent = 0
    pairs = [(get(plain), get(outer)) for _ in range(int(runs))]
    usual = statistics.median(without for without, _ in pairs)
    added = statistics.median(protected - without for without, protected in pairs)
    inside = (outer.spent - inner.spent) / len(pairs)
    print(f"faces: {len(app.get(image))}; app.get takes {usual * 1000:.1f} ms without protection")
    print(f"slower by {added / usual:.1%}")
    print(f"inside the drop-in: {inside * 1000:.2f} ms, {inside / usual:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])

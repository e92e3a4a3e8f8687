"""Work on photos, timed beside InsightFace as whole processes.

FOLDER has a subfolder of JPEG portraits for each person. Each part takes a minute or two.
"""

import argparse
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import COMMAND, alternate, peak_megabytes, run
from resnet import write_resnet50

import aspecd_fr
from aspecd_fr.batching import cores
from aspecd_fr.packs import model_files

FIVE_LINES = """
import sys, cv2
from insightface.app import FaceAnalysis
app = FaceAnalysis("buffalo_sc"); app.prepare(0)
a, b = (app.get(cv2.imread(path), max_num=1)[0].normed_embedding for path in sys.argv[1:])
print(a @ b)
"""
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
"""
MAIN_FACE = "--size", 256, 256, "--most", 1
CROWDS, CROWD, DETECTOR_SIDES = 16, 24, (1280, 1600, 1920, 2240, 2560)


def ours(*words):
    return run(*COMMAND, *words, "--device", args.device)


def peer(folder, *options):
    script = Path(__file__).with_name("peers.py")
    return run(sys.executable, script, folder, "--device", args.device, *options)


def tuned(folder, *options):
    return peer(folder, "--processes", args.processes, *options)


def compare(folder, **works):
    count, taken = len(list(folder.rglob("*.jpg"))), alternate(args.runs, **works)
    for name, own in taken.items():
        ratio = "" if name == "ours" else f", {own / taken['ours']:.2f} times as long"
        print(f"{count} photos, {name}: {own:.1f} s, {count / own:.1f} a second{ratio}")


def enroll(folder, work):
    compare(
        folder,
        stock=partial(peer, folder),
        tuned=partial(tuned, folder, *MAIN_FACE),
        ours=lambda: ours("enroll", Path(tempfile.mkdtemp(dir=work), "g"), folder),
    )


def phone(folder, work):
    """Enrol 200 photos of 12 megapixels."""
    grain = np.random.default_rng(1).integers(0, 12, (3024, 4032, 3), dtype=np.uint8)
    for number, path in enumerate(sorted(folder.rglob("*.jpg"))[-200:]):
        wide = cv2.copyMakeBorder(cv2.imread(str(path)), 0, 0, 42, 42, cv2.BORDER_REFLECT_101)
        (work / "phone" / str(number)).mkdir(parents=True)
        large = cv2.add(cv2.resize(wide, (4032, 3024)), grain)
        cv2.imwrite(
            str(work / "phone" / str(number) / "a.jpg"), large, [cv2.IMWRITE_JPEG_QUALITY, 92]
        )
    enroll(work / "phone", work)


def crowds(folder, work):
    """Search 12-megapixel photos of 24 people, 30 to 110 pixels across the face."""
    people = sorted(path for path in folder.iterdir() if path.is_dir())[: CROWDS * CROWD // 4]
    ours("enroll", work / "g", *(next(person.glob("*.jpg")) for person in people))
    random, (width, height) = np.random.default_rng(0), (4032, 3024)
    middles = [(336 + 672 * (n % 6), 378 + 756 * (n // 6)) for n in range(CROWD)]
    (work / "crowds").mkdir()
    for number in range(CROWDS):
        scene = cv2.resize(random.integers(0, 240, (24, 32, 3), np.uint8), (width, height))
        for x, y in middles:
            half = round(40 * 3.5 ** random.random())  # an LFW face is 0.38 of its photo
            photo = cv2.imread(str(max(people[random.integers(len(people))].glob("*.jpg"))))
            photo = cv2.resize(photo, (2 * half, 2 * half), interpolation=cv2.INTER_AREA)
            scene[y - half : y + half, x - half : x + half] = photo
        scene += random.integers(0, 6, scene.shape, np.uint8) * (scene < 250)
        cv2.imwrite(str(work / "crowds" / f"{number}.jpg"), scene, [cv2.IMWRITE_JPEG_QUALITY, 92])

    def subjects(boxes):
        return sum(a < x < c and b < y < d for a, b, c, d, *_ in boxes for x, y in middles)

    def search():
        lines = ours("search", work / "g", work / "crowds", "--json").splitlines()
        return subjects(filter(None, (json.loads(line)["box"] for line in lines)))

    def theirs(side):
        size = side, -(-side * height // width // 32) * 32
        printed = tuned(work / "crowds", "--size", *size)
        return subjects(json.loads(printed.splitlines()[-1]))

    own = search()
    for side in DETECTOR_SIDES:  # the smallest that finds as many, to within one in a hundred
        if (found := theirs(side)) >= 0.99 * own:
            break
    print(f"of {CROWDS * CROWD} faces, aspecd-fr finds {own}, and InsightFace at {side} {found}")
    compare(work / "crowds", tuned=partial(theirs, side), ours=search)


def verify(folder, work):
    pair = sorted(folder.rglob("*.jpg"))[:2]
    ours("enroll", work / "g", *pair)
    taken = alternate(
        9,
        script=lambda: run(sys.executable, "-c", FIVE_LINES, *pair),
        verify=lambda: ours("verify", *pair),
        search=lambda: ours("search", work / "g", pair[0]),
        list=lambda: run(*COMMAND, "list", work / "g"),
        info=lambda: run(*COMMAND, "info", work / "g"),
        help=lambda: run(*COMMAND, "--help"),
    )
    for name, own in taken.items():
        print(f"{name}: {own:.2f} s, {own / taken['script']:.2f} of a five-line script's time")


def memory(folder, work):
    paths = sorted(folder.rglob("*.jpg"))
    for number, path in enumerate(paths[:40]):
        side = 300 + 90 * number
        cv2.imwrite(str(work / f"{number}.jpg"), cv2.resize(cv2.imread(str(path)), (side, side)))
    paths += [*work.glob("*.jpg")] * 2
    entries = [aspecd_fr.Entry(str(n), paths[n * 7 % len(paths)]) for n in range(10_000)]
    with aspecd_fr.Gallery(work / "many") as gallery:
        for done in (2500, 5000, 7500, 10_000):
            gallery.enroll_many(entries[done - 2500 : done])
            print(f"peak memory after {done} photos: {peak_megabytes():.0f} MB")


def resnet(folder, work):
    """Embed with a recogniser of buffalo_l's size, and buffalo_sc's detector."""
    (pack := work / "pack").mkdir()
    shutil.copy(min(model_files(None), key=lambda path: path.stat().st_size), pack)
    write_resnet50(pack / "resnet50.onnx")

    def embed():
        out = Path(tempfile.mkdtemp(dir=work), "raw.npy")
        return [*COMMAND, "embed", folder, "--out", out, "--pack", pack, "--device", args.device]

    for state in ("the first run", "later runs"):
        print(f"peak memory of {state}: {run(sys.executable, '-c', PEAK, *embed()).strip()} MB")
    compare(
        folder,
        stock=partial(peer, folder, "--pack", pack),
        tuned=partial(tuned, folder, "--pack", pack, *MAIN_FACE),
        ours=lambda: run(*embed()),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (enroll, phone, crowds, verify, memory, resnet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--processes", type=int, default=cores(), help="of tuned InsightFace")
    parser.add_argument("--runs", type=int, default=3, help="the median of so many counts")
    args = parser.parse_args()
    for name in args.parts:
        print(f"{name}:")
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](args.folder, Path(scratch))

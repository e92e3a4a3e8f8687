"""Helpers that several test files share."""

import contextlib
import csv
import io
import json
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from aspecd_fr import Protector, progress
from aspecd_fr.cli.main import main
from aspecd_fr.numeric.arrays import from_json, to_json
from aspecd_fr.protection import module_file
from aspecd_fr.protection.guards import Guards

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
RELEASED = {name: ROOT / "tests" / "data" / f"modules-{name}" for name in ("0.1", "0.2")}
COMMAND = [sys.executable, "-m", "aspecd_fr"]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def refused(self, *words):
        """Exit code 2, with one line that holds each of the words."""
        assert self.code == 2, self
        assert len(self.err.strip().splitlines()) == 1, self.err
        assert "unexpected" not in self.err
        assert all(str(word) in self.err for word in words), self.err


def cli(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        finally:
            progress.visible = False
    return Ran(code, out.getvalue(), err.getvalue())


def process(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    return Ran(done.returncode, done.stdout, done.stderr)


def skimage_photo(name):
    import skimage
    from PIL import Image

    return Image.open(Path(skimage.__file__).parent / "data" / name)


@cache
def _face_shape():
    """How real raw templates vary, as the shipped gauge's whitening tells it."""
    features = Protector().modules.guards.raw_gauge.features
    return 22.6 * np.linalg.pinv(features.basis)


def strangers(count, seed=0):
    """Stand-ins for the raw templates of different people."""
    return noise(count, seed) @ _face_shape()


def noise(count, seed=0, length=512):
    return np.random.default_rng(seed).standard_normal((count, length), np.float32)


def again(templates, seed=1, noise=0.5):
    """Stand-ins for other photos of the same people."""
    return templates + noise * strangers(len(templates), 10**6 + seed)


def names(count, prefix="p"):
    return [f"{prefix}{number}" for number in range(count)]


def write_csv(path, header, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def labelled_set(folder, name, people, seed, length=96):
    """Made-up faces whose gender moves their mean and their covariance. Returns both files."""
    generator = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), 3)
    gender, glasses = person % 2, person // 2 % 2
    values = generator.normal(size=(people, length))[person]
    values += 0.45 * generator.normal(size=values.shape)
    values[:, :12] *= np.where(gender, 1.6, 0.5)[:, None]
    values[:, 12:24] *= np.where(gender, 0.5, 1.6)[:, None]
    values[:, 24:28] += 2 * gender[:, None] - 1
    values[:, 28:32] += 2 * glasses[:, None] - 1
    np.save(folder / f"{name}.npy", values.astype(np.float32))
    rows = [
        (f"{name}{p}", ("female", "male")[g], ("no", "yes")[s])
        for p, g, s in zip(person, gender, glasses, strict=True)
    ]
    return folder / f"{name}.npy", write_csv(
        folder / f"{name}.csv", ["person", "gender", "glasses"], rows
    )


def other_recogniser(pack, folder):
    """A pack whose recogniser works, but has another digest, and so no modules."""
    import onnx

    folder.mkdir(exist_ok=True)
    model = onnx.load(pack / "w600k_mbf.onnx")
    model.doc_string = "another recogniser"
    onnx.save(model, folder / "other.onnx")
    (folder / "det.onnx").write_bytes((pack / "scrfd_500m_bnkps.onnx").read_bytes())
    return folder


@contextlib.contextmanager
def serving(answer):
    """A server on loopback. `answer(method, path)` gives a status, headers and a body."""
    import http.server
    import threading

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            status, headers, body = answer(self.command, self.path)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_GET = do_HEAD = respond

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def format_1_modules(default=None, adapted=False):
    """The bytes of release 0.1.0's transport modules, as `Protector.save` or adapting left them."""
    modules = Protector(modules=RELEASED["0.1"]).modules
    if adapted:
        arrays = modules.profiles[modules.strictest].arrays
        moved = {"maps.shift": arrays["maps.shift"] + np.float32(0.01)}
        profiles = {p: replace(f, arrays=f.arrays | moved) for p, f in modules.profiles.items()}
        modules = replace(modules, profiles=profiles)
    stored = safetensors.numpy.load(module_file.to_bytes(replace(modules, guards=Guards())))
    manifest = from_json(stored["manifest"]) | {"format": 1, "default": default}
    for name in ("version", "privacy", "leaks", "lock", "guards", "other_levels"):
        del manifest[name]
    return safetensors.numpy.save(stored | {"manifest": to_json(manifest)})

"""Running out of memory, and sharing a large model's weights."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from support import process

from aspecd_fr.faces import openvino_session
from aspecd_fr.faces.engine import Engine, Job
from aspecd_fr.faces.ort_session import ort_session
from aspecd_fr.faces.runtime import open_session


def run_out_of_memory(*_):
    """Has ONNX Runtime ask for more than any machine has, so that the error is its real one."""
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["" : 11]>
        huge (int64[1] size) => (float[n] zeros) { zeros = ConstantOfShape(size) }
    """)
    ort_session(model.SerializeToString()).run(None, {"size": np.array([1 << 58])})


@pytest.mark.parametrize("model", ["detector", "recogniser"])
def test_a_photo_that_exhausts_the_memory_does_not_end_its_batch(
    pack, portrait, group_photo, monkeypatch, model
):
    engine = Engine(str(pack), "onnxruntime")
    part, name, too_large = {
        "detector": (engine._detector._model._session, "run", lambda _, f: f["input.1"].size > 1e5),
        "recogniser": (engine._embedder, "embed", lambda crops: len(crops) > 2),
    }[model]
    real = getattr(part, name)
    monkeypatch.setattr(part, name, lambda *a: (run_out_of_memory if too_large(*a) else real)(*a))
    jobs = [Job(portrait), Job(group_photo, every_face=True), Job(portrait)]
    first, crowd, last = engine.analyse_batch(jobs)
    assert (crowd.code, crowd.faces) == ("out_of_memory", [])
    assert first.faces[0].template.shape == last.faces[0].template.shape == (512,)


def test_other_failures_of_a_model_are_not_blamed_on_the_photo(pack, portrait, monkeypatch):
    engine = Engine(str(pack), "onnxruntime")
    monkeypatch.setattr(engine._embedder, "embed", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.analyse_batch([Job(portrait)])


def test_a_model_that_does_not_fit_is_not_called_damaged(pack, monkeypatch):
    monkeypatch.setattr("aspecd_fr.faces.runtime.ort_session", run_out_of_memory)
    with pytest.raises(MemoryError, match="w600k_mbf"):
        open_session(pack / "w600k_mbf.onnx", "onnxruntime")


def test_a_large_model_is_compiled_once_for_all_threads(pack, monkeypatch):
    pytest.importorskip("openvino")
    crops = np.random.default_rng(0).random((8, 1, 3, 112, 112), np.float32)

    def templates(session):
        with ThreadPoolExecutor(4) as pool:
            return np.stack(list(pool.map(lambda crop: session.run(None, {"x": crop})[0], crops)))

    expected = templates(open_session(pack / "w600k_mbf.onnx", "openvino"))
    monkeypatch.setattr(openvino_session, "LARGE_MODEL_BYTES", 0)
    session = open_session(pack / "w600k_mbf.onnx", "openvino")
    compile_it, compiled = session._compiled, []
    session._compiled = lambda *args: compiled.append(args) or compile_it(*args)
    assert np.array_equal(templates(session), expected) and len(compiled) == 1


FORKING = """
import os, sys
from aspecd_fr.faces import engine, openvino_session
openvino_session.LARGE_MODEL_BYTES = 10_000_000
def count_faces():
    print(len(next(engine.load_engine(device="cpu").analyse([engine.Job(sys.argv[1])])).faces))
count_faces()
sys.stdout.flush()
print(os.wait()[1]) if os.fork() else count_faces()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_uses_a_large_model_and_exits_cleanly(portrait):
    assert process(sys.executable, "-c", FORKING, portrait, timeout=60).out.split() == [
        "1",
        "1",
        "0",
    ]

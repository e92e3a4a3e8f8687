"""The detector and the recogniser, against InsightFace's own use of them."""

import hashlib
import json
import shutil
from contextlib import nullcontext

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import cli

from aspecd_fr import ModulesError, PackError
from aspecd_fr.faces import openvino_session
from aspecd_fr.faces.embedder import similarity
from aspecd_fr.faces.engine import Engine, Job, load_engine
from aspecd_fr.faces.grouped_convolution import split_channel_pairs
from aspecd_fr.faces.runtime import cuda_works, open_session
from aspecd_fr.faces.scrfd import Scrfd
from aspecd_fr.packs import Recogniser
from aspecd_fr.templates import unit


def test_a_damaged_model_is_named(pack, tmp_path, portrait):
    (tmp_path / "w600k_mbf.onnx").write_bytes((pack / "w600k_mbf.onnx").read_bytes()[:9999])
    cli("verify", portrait, portrait, "--pack", tmp_path).refused("w600k_mbf.onnx", "damaged")


@pytest.mark.parametrize("runtime", ["default", "onnxruntime", "cuda"])
def test_templates_agree_with_insightface(pack, group_photo, runtime):
    from insightface.app import FaceAnalysis

    if runtime == "cuda" and not cuda_works():
        pytest.skip("needs a GPU with onnxruntime-gpu")
    engine = load_engine(device="cpu") if runtime == "default" else Engine(str(pack), runtime)
    app = FaceAnalysis(str(pack), providers=["CPUExecutionProvider"])
    app.prepare(0)
    theirs = sorted(app.get(cv2.imread(str(group_photo))), key=lambda face: face.bbox[0])
    ours = next(engine.analyse([Job(group_photo, every_face=True)])).faces
    assert len(ours) == len(theirs) == 6
    for own, face in zip(ours, theirs, strict=True):
        assert unit(own.template) @ face.normed_embedding > 0.98


@pytest.mark.parametrize("side", [160, 640])
def test_detection_and_alignment_are_those_of_insightface(pack, group_photo, side):
    from insightface.model_zoo.scrfd import SCRFD
    from insightface.utils.face_align import estimate_norm

    session = open_session(pack / "scrfd_500m_bnkps.onnx", "onnxruntime")
    pixels = cv2.imread(str(group_photo))[:880]
    boxes, landmarks = SCRFD(session=session).detect(pixels, input_size=(side, side))
    ours = Scrfd(session).detect_resized(pixels, side, square=True)
    assert len(ours) >= 4
    assert ours[:, [0, 1, 2, 3, 14]] == pytest.approx(boxes, abs=0.01)
    assert ours[:, 4:14] == pytest.approx(landmarks.reshape(-1, 10), abs=0.01)
    for points in landmarks:
        assert similarity(points) == pytest.approx(estimate_norm(points), rel=1e-4, abs=1e-3)


def test_a_detector_of_one_size_is_used_at_that_size(pack, tmp_path, group_photo):
    model = onnx.load(pack / "scrfd_500m_bnkps.onnx")
    for side in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = 320
    onnx.save(model, tmp_path / "det.onnx")
    shutil.copy(pack / "w600k_mbf.onnx", tmp_path)
    found = [
        next(engine.analyse([Job(group_photo, every_face=True)])).faces
        for engine in (load_engine(tmp_path), load_engine())
    ]
    assert np.abs(np.subtract(*([face.box for face in faces] for faces in found))).max() < 15


def test_mobilefacenets_rewritten_layer_gives_the_same_templates(pack):
    pytest.importorskip("openvino")
    core, path = openvino_session._core(), pack / "w600k_mbf.onnx"
    crop = np.random.default_rng(0).uniform(-1, 1, (1, 3, 112, 112)).astype(np.float32)
    (model := core.read_model(path)).reshape(list(crop.shape))
    split_channel_pairs(model)
    assert "Concat" in [layer.get_type_name() for layer in model.get_ops()]
    ours = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(crop)[0]
    theirs = open_session(path, "onnxruntime").run(None, {"input.1": crop})[0]
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_compiled_model_is_kept_and_a_damaged_one_is_not_used(pack, tmp_path, monkeypatch):
    pytest.importorskip("openvino")
    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path))
    crop = np.random.default_rng(0).random((1, 3, 112, 112), np.float32)

    def template():
        return open_session(pack / "w600k_mbf.onnx", "openvino").run(None, {"x": crop})[0]

    fresh = template()
    (kept,) = tmp_path.rglob("*.blob")
    written = kept.stat().st_mtime_ns
    assert np.array_equal(template(), fresh) and kept.stat().st_mtime_ns == written
    with kept.open("r+b") as file:
        file.seek(kept.stat().st_size // 2)
        file.write(bytes(100_000))
    assert np.array_equal(template(), fresh)
    monkeypatch.setenv("ASPECD_FR_HOME", str(kept))  # no folder can be made there
    assert np.array_equal(template(), fresh)


def mirror_model(path, shape):
    """A recogniser whose template is its input, to see how it is fed."""
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *own])]
        for name, own in (("x", shape), ("y", [int(np.prod(shape))]))
    ]
    graph = helper.make_graph([helper.make_node("Flatten", ["x"], ["y"])], "mirror", *ports)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )


def fed(tmp_path, photo, description, shape):
    path = tmp_path / f"{description.get('preset')}.onnx"
    mirror_model(path, shape)
    path.with_suffix(".json").write_text(json.dumps(description))
    return (
        next(Engine(str(path), "onnxruntime").analyse([Job(photo)]))
        .faces[0]
        .template.reshape(shape)
    )


def test_presets_feed_what_their_authors_do(tmp_path, portrait):
    arcface = fed(tmp_path, portrait, {"preset": "arcface"}, (3, 112, 112))
    assert arcface[0, 40:80, 40:70].mean() > arcface[2, 40:80, 40:70].mean()  # skin is red: RGB
    assert -1 <= arcface.min() < -0.7 and 0.7 < arcface.max() <= 1
    adaface = fed(tmp_path, portrait, {"preset": "adaface"}, (3, 112, 112))
    assert np.allclose(adaface, arcface[::-1])
    magface = fed(tmp_path, portrait, {"preset": "magface"}, (3, 112, 112))
    assert np.allclose(magface, (adaface + 1) / 2, atol=1e-6)
    cosface = fed(tmp_path, portrait, {"preset": "cosface"}, (3, 112, 96))
    assert np.abs(cosface - arcface[:, :, 8:104]).mean() < 0.002
    facenet = fed(tmp_path, portrait, {"preset": "facenet512"}, (160, 160, 3))
    levels = facenet * 128 + 127.5
    assert np.allclose(levels, levels.round(), atol=1e-3) and -1 < facenet.min() < -0.7


def test_a_box_has_the_same_margin_at_any_size_and_in_any_format(tmp_path, portrait):
    large = cv2.resize(cv2.imread(str(portrait)), None, fx=8, fy=8)
    photos = [portrait, *(cv2.imencode(kind, large)[1].tobytes() for kind in (".jpg", ".png"))]
    small, jpeg, png = (fed(tmp_path, p, {"preset": "facenet512"}, (160, 160, 3)) for p in photos)
    assert np.abs(jpeg - png).mean() < 0.08 and np.abs(small - png).mean() < 0.08


@pytest.mark.parametrize(
    ("description", "same"),
    [
        ({"preset": "adaface"}, True),
        ({"preset": "FaceNet512"}, False),
        ({"alignment": "box"}, False),
    ],
)
def test_what_was_made_with_a_preset_that_changed_is_refused(tmp_path, description, same):
    (tmp_path / "own.onnx").write_bytes(b"weights")
    (tmp_path / "own.json").write_text(json.dumps(description))
    text = hashlib.sha256(b"weights").hexdigest() + json.dumps(description)
    released = Recogniser("own", hashlib.sha256(text.encode()).hexdigest())
    with nullcontext() if same else pytest.raises(ModulesError, match="preset has changed"):
        released.require_among([Recogniser.of_file(tmp_path / "own.onnx")], "these modules are")


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_a_recogniser_with_several_inputs_is_named(tmp_path, portrait, runtime):
    pytest.importorskip(runtime)
    path = tmp_path / "own.onnx"
    mirror_model(path, (3, 112, 112))
    model = onnx.load(path)
    model.graph.input.append(helper.make_tensor_value_info("phase", TensorProto.FLOAT, [1]))
    model.graph.node[0].input[0] = "sum"
    model.graph.node.insert(0, helper.make_node("Add", ["x", "phase"], ["sum"]))
    onnx.save(model, path)
    path.with_suffix(".json").write_text("{}")
    with pytest.raises(PackError, match=r"own\.onnx takes 2 input.*phase"):
        Engine(str(path), runtime)


@pytest.mark.parametrize(
    ("description", "cause"),
    [({"preset": "x"}, "no preset"), ({"std": 0}, "std must"), ({"width": 96}, "described as")],
)
def test_a_bad_description_is_refused(tmp_path, portrait, description, cause):
    with pytest.raises(PackError, match=cause):
        fed(tmp_path, portrait, description, (3, 112, 112))

"""The drop-in. test_installs.py runs this file again on insightface 0.7.3."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
from insightface.app import FaceAnalysis
from insightface.model_zoo import get_model
from insightface.utils.face_align import norm_crop
from onnx import TensorProto, helper, numpy_helper
from support import other_recogniser

import aspecd_fr
from aspecd_fr import Gallery, InputError, ModulesError, Protector

CPU = {"providers": ["CPUExecutionProvider"]}


@pytest.fixture(scope="module")
def root(pack, tmp_path_factory):
    """The pack, with a stand-in for the genderage model that always says a man of 42."""
    root = tmp_path_factory.mktemp("insightface")
    folder = shutil.copytree(pack, root / "models" / "full")
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weight", "bias"], ["y"]),
    ]
    values = {"weight": np.zeros((3, 3), np.float32), "bias": np.array([0, 1, 0.42], np.float32)}
    graph = helper.make_graph(
        nodes,
        "genderage",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 96, 96])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 3])],
        [numpy_helper.from_array(value, name) for name, value in values.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, folder / "genderage.onnx")
    drop_batch_axis(folder / "scrfd_500m_bnkps.onnx")
    return root


def drop_batch_axis(path):
    """The official detectors' outputs have none, and insightface 0.7.3 relies on that."""
    model = onnx.load(path)
    for output in model.graph.output:
        model.graph.node.append(
            helper.make_node("Flatten", [output.name], [f"{output.name}.flat"], axis=2)
        )
        output.name += ".flat"
        del output.type.tensor_type.shape.dim[0]
    onnx.save(model, path)


def make_app(root, name="full", **options):
    app = FaceAnalysis(name, root=str(root), **CPU, **options)
    app.prepare(ctx_id=0, det_size=(320, 320))
    return app


@pytest.fixture
def app(root):
    return make_app(root)


@pytest.fixture(scope="module")
def image(portrait):
    return cv2.imread(str(portrait))


def test_every_way_to_an_embedding_is_protected(app, image):
    (raw,) = app.get(image)
    assert (raw.sex, raw.age) == ("M", 42)
    assert aspecd_fr.protect(app) is app
    app.prepare(ctx_id=-1, det_size=(320, 320))
    (face,), recogniser = app.get(image), app.models["recognition"]
    crop = norm_crop(image, face.kps)
    blob = crop[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    for embedding in (
        face.embedding,
        face["embedding"],
        face.normed_embedding,
        recogniser.get(image, face),
        recogniser.get_feat(crop)[0],
        recogniser.get_feat([crop, crop])[1],
        recogniser.forward(blob)[0],
    ):
        assert np.allclose(embedding, Protector()(raw.embedding), atol=1e-4)
    assert face.embedding_norm == pytest.approx(1, abs=1e-5)
    assert (face.gender, face.sex, face.age) == (None, None, 42) and "gender" not in face
    assert app.models["genderage"].get(image, face) == (None, 42)
    assert not hasattr(recogniser.session, "run_with_iobinding")


def test_a_second_call_never_protects_twice_or_loosens(app, image):
    raw = app.get(image)[0].embedding
    for asked, profile in (("age", "age"), (None, "age"), ("age", "age"), ("gender", "age,gender")):
        (face,) = aspecd_fr.protect(app, asked).get(image)
        assert np.allclose(face.embedding, Protector(profile)(raw), atol=1e-4)
        assert face.age is None and (face.sex is None) == ("gender" in profile)
    with pytest.raises(InputError, match="already protected"):
        aspecd_fr.protect(app, method="aspecd")


def test_a_recogniser_alone_with_a_saved_protector(root, image, tmp_path):
    recogniser = get_model(str(root / "models" / "full" / "w600k_mbf.onnx"), **CPU)
    crop = cv2.resize(image, (112, 112))
    raw = recogniser.get_feat(crop)
    Protector("gender", method="aspecd").save(tmp_path / "saved")
    aspecd_fr.protect(recogniser, protector=Protector.load(tmp_path / "saved"))
    for each in (recogniser, pickle.loads(pickle.dumps(recogniser))):
        assert np.allclose(
            each.get_feat(crop), Protector("gender", method="aspecd")(raw), atol=1e-4
        )


def test_allowed_modules(root, image):
    both = aspecd_fr.protect(make_app(root, allowed_modules=["detection", "recognition"]))
    assert both.get(image)[0].embedding.suppress == ("ethnicity", "gender")
    (face,) = aspecd_fr.protect(make_app(root, allowed_modules=["detection", "genderage"])).get(
        image
    )
    assert (face.embedding, face.gender, face.age) == (None, None, 42)
    with pytest.raises(InputError, match="no embedding"):
        Protector()(face)
    for unfit in (make_app(root, allowed_modules=["detection"]), object()):
        with pytest.raises(InputError):
            aspecd_fr.protect(unfit)


def test_several_threads(app, image):
    raw = app.get(image)[0].embedding
    with ThreadPoolExecutor(4) as pool:
        faces = list(pool.map(lambda _: aspecd_fr.protect(app).get(image)[0], range(12)))
    assert np.allclose([face.embedding for face in faces], Protector()(raw), atol=1e-4)


def test_a_recogniser_without_modules_is_refused(root, pack):
    folder = other_recogniser(pack, root / "models" / "other")
    with pytest.raises(ModulesError, match=f"aspecd-fr train --pack {folder} --dataset fairface"):
        aspecd_fr.protect(make_app(root, "other"))
    with pytest.raises(ModulesError, match="not other"):
        aspecd_fr.protect(make_app(root, "other"), protector=Protector())


def test_faces_of_a_protected_app_suit_a_gallery(app, image, portrait, tmp_path):
    faces = aspecd_fr.protect(app).get(image)
    with Gallery(tmp_path / "g") as gallery:
        gallery.enroll_templates(["a"], faces)
        (match,) = gallery.search(portrait)
        assert match.person == "a" and match.candidates[0].score > 0.95
        assert gallery.search_templates(faces[0])[0].candidates[0].score > 0.999

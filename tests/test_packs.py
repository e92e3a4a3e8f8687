import io
import json
import zipfile

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import cli, other_recogniser, serving

from aspecd_fr import PackError
from aspecd_fr.faces.engine import Engine, Job, load_engine
from aspecd_fr.faces.runtime import cuda_works
from aspecd_fr.packs import model_files
from aspecd_fr.templates import unit


def zipped(folder):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in folder.glob("*.onnx"):
            archive.write(path, f"../nested/{path.name}")
    return content.getvalue()


@pytest.fixture
def models(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "home" / ".insightface" / "models"


def test_a_bad_download_is_never_taken_for_a_pack(pack, models, tmp_path, monkeypatch):
    good = zipped(pack)
    answers = [
        (404, {}, b""),
        (200, {}, b"<html>sign in</html>"),
        (200, {"Content-Length": len(good)}, good[:100_000]),
        (200, {}, good[:50_000] + bytes(100) + good[50_100:]),
        (200, {}, zipped(other_recogniser(pack, tmp_path / "other"))),
        (200, {}, good),
    ]
    with serving(lambda *_: answers.pop(0)) as url:
        monkeypatch.setenv("ASPECD_FR_PACK_URL", url)
        while len(answers) > 1:
            with pytest.raises(PackError, match=r"could not download.*put its \.onnx files in"):
                model_files("buffalo_sc")
            assert not list(models.iterdir())
        files = model_files("buffalo_sc")
    assert [path.read_bytes() for path in files] == [p.read_bytes() for p in sorted(pack.iterdir())]
    assert model_files("buffalo_sc") == files


def test_offline_says_what_to_put_where(models, monkeypatch, portrait, tmp_path):
    with serving(None) as url:
        monkeypatch.setenv("ASPECD_FR_PACK_URL", url)
    ran = cli("enroll", tmp_path / "g", portrait, "--pack", "buffalo_s")
    ran.refused(models / "buffalo_s", "buffalo_s.zip")
    assert not (tmp_path / "g").exists()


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


def test_cuda_fails_rather_than_fall_back(portrait):
    if cuda_works():
        pytest.skip("needs a machine without CUDA")
    cli("verify", portrait, portrait, "--device", "cuda").refused("CUDA", "doctor")
    assert cli("doctor", "--device", "cuda").code == 2


def test_doctor_finds_the_runtime_clash(tmp_path, monkeypatch):
    assert cli("doctor").code == 0
    folder = tmp_path / "onnxruntime_gpu-1.0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: onnxruntime-gpu\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    ran = cli("doctor", "--json")
    (clash,) = [line for line in ran.lines if line["check"] == "clash"]
    assert ran.code == 2 and "pip uninstall -y onnxruntime onnxruntime-gpu" in clash["cure"]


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
    assert (facenet.mean(), facenet.std()) == pytest.approx((0, 1), abs=1e-3)


@pytest.mark.parametrize(
    ("description", "cause"),
    [({"preset": "x"}, "no preset"), ({"std": 0}, "std must"), ({"width": 96}, "described as")],
)
def test_a_bad_description_is_refused(tmp_path, portrait, description, cause):
    with pytest.raises(PackError, match=cause):
        fed(tmp_path, portrait, description, (3, 112, 112))

import hashlib
import io
import json
import shutil
import zipfile
from contextlib import suppress

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, other_recogniser, serving

from aspecd_fr import PackError, Protector, protect
from aspecd_fr.faces.engine import Engine, Job
from aspecd_fr.packs import Recogniser, model_files
from aspecd_fr.packs.manifest import read_manifest
from aspecd_fr.templates import unit


def manifest_pack(pack, folder, inner="", detection=None, **recognition):
    """Laid out as raccoon_s is. The verifier sorts first, and has the shape of a recogniser."""
    (folder / inner).mkdir(parents=True)
    shutil.copy(pack / "scrfd_500m_bnkps.onnx", folder / inner / "detector.onnx")
    shutil.copy(pack / "w600k_mbf.onnx", folder / inner / "recognizer.onnx")
    other = other_recogniser(pack, folder.with_name("spare")) / "other.onnx"
    other.rename(folder / inner / "a_verifier.onnx")
    digest = hashlib.sha256((pack / "w600k_mbf.onnx").read_bytes()).hexdigest()
    tasks = {
        "detection": {"file": f"{inner}detector.onnx"} | (detection or {}),
        "verification": {"file": f"{inner}a_verifier.onnx"},
        "recognition": {"file": f"{inner}recognizer.onnx", "sha256": digest} | recognition,
    }
    fields = {"manifest_version": 2, "model_id": "test", "license": "MODEL.LICENSE", "tasks": tasks}
    (folder / "manifest.json").write_text(json.dumps(fields))
    return folder


def app_of(folder):
    from insightface.app import FaceAnalysis

    modules = ["detection", "recognition"]
    app = FaceAnalysis(str(folder), allowed_modules=modules, providers=["CPUExecutionProvider"])
    app.prepare(0, det_size=(320, 320))
    return app


def test_a_standard_pack_with_a_manifest_has_the_shipped_modules(pack, tmp_path, portrait):
    folder = manifest_pack(pack, tmp_path / "pack", preprocessing={"mean": 127.5, "std": 127.5})
    assert [path.name for path in model_files(folder)] == ["detector.onnx", "recognizer.onnx"]
    assert cli("verify", portrait, portrait, "--pack", folder).code == 0
    (face,) = protect(app_of(folder)).get(cv2.imread(str(portrait)))
    assert face.embedding.modules == Protector().modules.digest


def test_other_preprocessing_is_followed_and_makes_another_recogniser(pack, tmp_path, portrait):
    detection, scaling = {"preprocessing": {"mean": 120, "std": 128}}, {"mean": 0, "std": 64}
    folder = manifest_pack(pack, tmp_path / "pack", "", detection, preprocessing=scaling)
    assert model_files(folder) == [folder / "recognizer.onnx"]  # with the default pack's detector
    engine = Engine(str(folder), "onnxruntime")
    assert engine.recogniser.pack is None
    assert engine.recogniser == Recogniser.of_file(folder / "recognizer.onnx", described=False)
    (theirs,) = app_of(folder).get(cv2.imread(str(portrait)))
    ours, standard = (
        unit(next(own.analyse([Job(portrait)])).faces[0].template) @ theirs.normed_embedding
        for own in (engine, Engine(str(pack), "onnxruntime"))
    )
    assert ours > 0.96 > standard


@pytest.mark.parametrize("inner", ["", "models/"])
def test_a_download_keeps_the_manifest_and_its_layout(pack, tmp_path, monkeypatch, inner):
    folder, content = manifest_pack(pack, tmp_path / "raccoon_s", inner), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in folder.rglob("*.*"):
            archive.write(path, path.relative_to(tmp_path))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    with serving(lambda *_: (200, {}, content.getvalue())) as url:
        monkeypatch.setenv("ASPECD_FR_PACK_URL", url)
        recogniser = model_files("raccoon_s")[1]
    assert recogniser == tmp_path / f"home/.insightface/models/raccoon_s/{inner}recognizer.onnx"
    assert Engine("raccoon_s", "onnxruntime").recogniser.name == "w600k_mbf"


def write_manifest(folder, recognition, version=2):
    (folder / "r.onnx").write_bytes(b"weights")
    fields = {"manifest_version": version, "tasks": {"recognition": recognition}}
    (folder / "manifest.json").write_text(json.dumps(fields))


@pytest.mark.parametrize(
    ("recognition", "cause"),
    [
        ({}, "lacks the field 'file'"),
        ({"file": "gone.onnx"}, "gone.onnx is missing"),
        ({"file": "../r.onnx"}, "outside the pack"),
        ({"file": "r.onnx", "sha256": "0" * 64}, "r.onnx is damaged"),
        ({"file": "r.onnx", "preprocessing": "none"}, "not a valid manifest"),
    ],
)
def test_a_bad_manifest_is_refused_unless_of_another_version(tmp_path, recognition, cause):
    write_manifest(tmp_path, recognition)
    with pytest.raises(PackError, match=cause):
        model_files(tmp_path)
    write_manifest(tmp_path, recognition, version=1)
    assert model_files(tmp_path) == [tmp_path / "r.onnx"]


FIELDS = st.sampled_from(["file", "sha256", "preprocessing", "input_size", "mean", "std"])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.just("embedded"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner),
    max_leaves=6,
)


@given(st.dictionaries(FIELDS, VALUES, max_size=2))
def test_any_manifest_is_read_or_refused(tmp_path, fields):
    write_manifest(tmp_path, {"file": "r.onnx"} | fields)
    with suppress(PackError):
        assert read_manifest(tmp_path).recogniser == tmp_path / "r.onnx"

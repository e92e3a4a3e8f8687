import io
import shutil
import zipfile

import pytest
from support import cli, other_recogniser, serving

from aspecd_fr import PackError
from aspecd_fr.faces.engine import Engine
from aspecd_fr.packs import model_files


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
            with pytest.raises(PackError, match=r"could not download.*put the files from it in"):
                model_files("buffalo_sc")
            assert not list(models.iterdir())
        files = model_files("buffalo_sc")
    assert [path.read_bytes() for path in files] == [p.read_bytes() for p in sorted(pack.iterdir())]
    assert model_files("buffalo_sc") == files


def test_a_pack_that_was_unpacked_too_deep_is_not_downloaded_again(pack, models, monkeypatch):
    nested = shutil.copytree(pack, models / "antelopev2" / "antelopev2")
    (nested.parent / "._litter.onnx").touch()
    with serving(lambda *_: (404, {}, b"")) as url:
        monkeypatch.setenv("ASPECD_FR_PACK_URL", url)
        for name in ("antelopev2", nested.parent):
            assert model_files(name) == sorted(nested.iterdir())
        assert Engine("antelopev2", "onnxruntime").recogniser.name == "w600k_mbf"


def test_a_download_keeps_what_is_in_its_folder(pack, models, monkeypatch):
    (models / "buffalo_sc").mkdir(parents=True)
    (models / "buffalo_sc" / "notes.txt").touch()
    with serving(lambda *_: (200, {}, zipped(pack))) as url:
        monkeypatch.setenv("ASPECD_FR_PACK_URL", url)
        files = model_files("buffalo_sc")
    assert len(files) == 2 and model_files("buffalo_sc") == files
    assert (models / "buffalo_sc" / "notes.txt").exists()


def test_offline_says_what_to_put_where(models, monkeypatch, portrait, tmp_path):
    with serving(None) as url:
        monkeypatch.setenv("ASPECD_FR_PACK_URL", url)
    ran = cli("enroll", tmp_path / "g", portrait, "--pack", "buffalo_s")
    ran.refused(models / "buffalo_s", "buffalo_s.zip")
    assert not (tmp_path / "g").exists()

"""Every public name says what its arguments mean, and has an example that runs."""

import doctest
import inspect
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from support import cli

import aspecd_fr

INTERNAL = {"Gallery.match_faces"}


def public():
    for name in aspecd_fr.__all__:
        value = getattr(aspecd_fr, name)
        yield name, value
        for own, member in vars(value).items() if inspect.isclass(value) else ():
            member = getattr(member, "__func__", member)
            if inspect.isfunction(member) and (own == "__call__" or not own.startswith("_")):
                yield f"{name}.{own}", member


PUBLIC = {name: value for name, value in public() if name not in INTERNAL}
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


@pytest.mark.parametrize("name", PUBLIC)
def test_it_is_documented(name):
    value, text = PUBLIC[name], PUBLIC[name].__doc__ or ""
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    has_own_arguments = inspect.isfunction(value) or "__init__" in vars(value)
    arguments = inspect.signature(value).parameters if has_own_arguments and not is_error else ()
    assert not [own for own in arguments if own not in ("self", "cls") and own not in text]
    assert text and (name in WITH_EXAMPLES or "." in name)


@pytest.fixture(scope="module")
def prepared(people, tmp_path_factory):
    """The files that the examples speak of."""
    folder = tmp_path_factory.mktemp("examples")
    for number, person in enumerate(("e017", "e018")):
        shutil.copytree(people / f"p{number}", folder / "photos" / person)
    ImageEnhance.Brightness(Image.open(people / "p0/a.jpg")).enhance(1.2).save(folder / "door.jpg")
    assert (
        cli("embed", *(people / f"p{n}" for n in (2, 3, 4, 5)), "--out", folder / "raw.npy").code
        == 0
    )
    assert cli("enroll", folder / "staff.gallery", folder / "photos").code == 0
    return folder


def face_analysis(pack):
    from insightface.app import FaceAnalysis

    app = FaceAnalysis(str(pack), providers=["CPUExecutionProvider"])
    app.prepare(ctx_id=-1)
    return app


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_its_example_runs(name, prepared, pack, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "site"))
    text, failures = PUBLIC[name].__doc__, []
    with aspecd_fr.Gallery("staff.gallery") as gallery:
        names = {"aspecd_fr": aspecd_fr, "np": np, "gallery": gallery}
        names |= {"app": face_analysis(pack)} if "(app" in text or "app." in text else {}
        test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
        result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
            test, out=failures.append
        )
    assert not result.failed, "".join(failures)
    assert result.attempted, "every line of the example is skipped"

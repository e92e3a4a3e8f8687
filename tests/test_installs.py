"""The package as users get it, in clean environments outside the checkout."""

import os
import re
import shutil
import sys
import zipfile

import pytest
from support import ROOT, labelled_set, process

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone") / "aspecd-fr"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "copy"]):
        assert process("git", *words, cwd=folder).code == 0
    return folder


def test_the_readmes_main_command_then_a_wheel_and_a_git_url(clone, tmp_path, portrait):
    (command,) = re.findall(
        r"^.*examples/quickstart\.py$", (clone / "README.md").read_text("utf-8"), re.M
    )
    ran = process("sh", "-c", command, cwd=clone)
    assert ran.code == 0, ran.err
    assert ": second-from-left 1.00" in ran.out or ": second-from-left 0.9" in ran.out
    assert ran.out.count("nobody enrolled") == 5 and "not a match" in ran.out
    pip, tool = clone / ".venv/bin/pip", clone / ".venv/bin/aspecd-fr"
    assert process(pip, "show", "torch").code == 1
    assert process(pip, "wheel", "--no-deps", "-w", tmp_path, clone).code == 0
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"aspecd_fr/py.typed", "aspecd_fr/audit/report.html.jinja"} <= set(
            archive.namelist()
        )
    for number, source in enumerate([wheel, f"git+{clone.as_uri()}"]):
        assert process(pip, "install", "--force-reinstall", "--no-deps", source).code == 0
        assert process(tool, "enroll", f"g{number}", portrait, cwd=tmp_path).code == 0
        assert ": portrait" in process(tool, "search", f"g{number}", portrait, cwd=tmp_path).out
    raw, labels = labelled_set(tmp_path, "fit", 60, 0)
    process(tool, "audit", raw, "--labels", labels, "--out", tmp_path / "audit").refused(
        'pip install ".[audit]"'
    )


def test_on_insightface_0_7_3():
    folder = os.environ.get("ASPECD_FR_TEST_OLD_INSIGHTFACE")
    if not folder:
        pytest.skip(
            "needs ASPECD_FR_TEST_OLD_INSIGHTFACE, a folder with insightface 0.7.3 installed"
        )
    options = {
        "env": os.environ | {"PYTHONPATH": folder, "NO_ALBUMENTATIONS_UPDATE": "1"},
        "cwd": ROOT,
    }
    version = process(
        sys.executable, "-c", "import insightface as i; print(i.__version__)", **options
    )
    assert version.out.strip() == "0.7.3", version.err
    ran = process(sys.executable, "-m", "pytest", "-n0", "-q", "tests/test_app.py", **options)
    assert ran.code == 0 and " passed" in ran.out, ran.out

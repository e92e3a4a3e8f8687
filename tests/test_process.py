"""The command as a process: its pipes, its signals, its libraries and its log."""

import os
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest
from support import COMMAND, process

from aspecd_fr import progress

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and signals")


def with_library(tmp_path, name, source):
    """An environment in which the library is this source."""
    (tmp_path / f"{name}.py").write_text(source)
    paths = [str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def test_a_missing_system_library_is_named_with_its_cure(tmp_path, portrait):
    message = "libGL.so.1: cannot open shared object file: No such file or directory"
    env = with_library(tmp_path, "cv2", f"raise ImportError({message!r})")
    process(*COMMAND, "verify", portrait, portrait, env=env).refused("libGL.so.1", "libgl1")
    ran = process(*COMMAND, "doctor", "--json", env=env)
    assert ran.code == 2 and not ran.err
    assert "libGL.so.1" in ran.lines[-1]["detail"] and "libgl1" in ran.lines[-1]["cure"]


@pytest.mark.parametrize("library", ["argparse", "cv2"])
@pytest.mark.parametrize("turned_into", ["", "ImportError('initialization failed')"])
def test_ctrl_c_during_start_up(tmp_path, portrait, library, turned_into):
    source = (
        f"import signal\ntry: signal.raise_signal(2)\nexcept BaseException: raise {turned_into}"
    )
    env = with_library(tmp_path, library, source)
    code = "import signal; signal.signal(2, signal.default_int_handler); import aspecd_fr.__main__"
    process(sys.executable, "-c", code, "verify", portrait, portrait, env=env).refused(
        "interrupted"
    )


@pytest.mark.parametrize("buffered", ["", "1"])
def test_closed_and_broken_pipes(portrait, buffered):
    verify = [*COMMAND, "verify", str(portrait), str(portrait)]
    env = os.environ | {"PYTHONUNBUFFERED": buffered}
    process(*verify, env=env, preexec_fn=lambda: os.close(1)).refused("output is closed")
    ran = process(*verify, env=env, preexec_fn=lambda: os.close(2))
    assert ran.code == 0 and "same person" in ran.out
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(verify, env=env, stdout=writing, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "pipe" in done.stderr
    assert subprocess.run(verify, env=env, stdout=writing, stderr=writing).returncode == 2
    os.close(writing)


def test_progress_in_a_log_is_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(progress, "visible", True)
    monkeypatch.setattr(progress, "_SECONDS_A_LINE", 0)
    assert list(progress.track(iter("ab"), "enrolling", 2000, "photos")) == ["a", "b"]
    assert capsys.readouterr().err == "enrolling: 1 of 2,000 photos\nenrolling: 2 of 2,000 photos\n"


def test_a_log_says_how_long_is_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "visible", True)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count(0, 30).__next__))
    list(progress.track(iter("a"), "embedding", 21))
    assert capsys.readouterr().err == "embedding: 1 of 21, about 10 minutes left\n"


def test_a_command_on_photos_does_not_import_insightface(portrait):
    ran = process(sys.executable, "-X", "importtime", *COMMAND[1:], "verify", portrait, portrait)
    imported = {line.split("|")[-1].strip() for line in ran.err.splitlines()}
    assert ran.code == 0 and "cv2" in imported
    assert not imported & {"insightface", "onnx", "skimage"}

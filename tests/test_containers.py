"""Running as containers do: as a user with no home, under a CPU quota."""

import builtins
import io
import os
import sys
from pathlib import Path

import pytest
from support import cli

from aspecd_fr import InputError
from aspecd_fr.batching import cores, inference_threads
from aspecd_fr.files import expand_user, require_writable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="containers run Linux")


@pytest.fixture
def homeless(monkeypatch, tmp_path):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("ASPECD_FR_HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    # Root could write to /, which such a user cannot.
    monkeypatch.setattr("aspecd_fr.files._NO_HOME", Path(os.devnull))


def test_commands_work_without_a_home(homeless, portrait):
    for command in (
        f"verify {portrait} {portrait}",
        "keygen key",
        f"enroll ~g {portrait} --key key",
        f"search ~g {portrait} --key key",
        f"embed {portrait} --out raw.npy",
        "protect raw.npy protected.npy",
        "doctor",
    ):
        ran = cli(*command.split())
        assert ran.code == 0, ran
    assert not Path("~").exists()


def test_what_needs_a_home_says_so(homeless, portrait):
    cli("enroll", "~/g", portrait).refused("HOME")
    cli("verify", portrait, portrait, "--pack", "buffalo_s").refused("HOME")
    with pytest.raises(InputError, match="ASPECD_FR_HOME"):
        require_writable(Path(os.devnull) / "modules")


def test_a_tilde_is_the_home_where_there_is_one(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert expand_user("~/g") == tmp_path / "g"


@pytest.mark.parametrize(("quota", "used"), [("150000 100000", 2), ("max 100000", 16)])
def test_workers_follow_the_cpu_quota(monkeypatch, request, quota, used):
    exists, real_open, path = os.path.exists, open, "/sys/fs/cgroup/cpu.max"
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(os.path, "exists", lambda name: name == path or exists(name))
    monkeypatch.setattr(
        builtins,
        "open",
        lambda name, *a, **k: io.StringIO(quota) if name == path else real_open(name, *a, **k),
    )
    cores.cache_clear()
    request.addfinalizer(cores.cache_clear)
    assert inference_threads() == used

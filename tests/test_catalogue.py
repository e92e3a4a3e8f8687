import re
import shlex
from dataclasses import replace

import pytest

from aspecd_fr import InputError, ModulesError, Protector
from aspecd_fr.names import PRIVACIES
from aspecd_fr.packs import Recogniser
from aspecd_fr.protection import module_file, training_advice
from aspecd_fr.protection.catalogue import installed_folder, modules_for

OTHER = Recogniser.named("other")


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path))


def test_every_level_comes_from_one_file(tmp_path):
    Protector(privacy="light").save(saved := tmp_path / "saved.safetensors")
    assert Protector(modules=saved).modules.privacy == "light"
    assert Protector().modules.privacy == "standard"
    digests = {level: Protector(privacy=level).modules.digest for level in PRIVACIES}
    assert len(set(digests.values())) == 3
    for modules in (saved, tmp_path, Protector().modules):
        assert {p: Protector(modules=modules, privacy=p).modules.digest for p in digests} == digests
    with pytest.raises(InputError, match="light, standard or strong, not 'Strong'"):
        Protector(privacy="Strong")


def test_modules_that_were_trained_with_a_file_for_each_level_still_serve():
    folder = installed_folder(OTHER)
    for level, name in {"standard": "transport", "strong": "transport.strong"}.items():
        alone = replace(Protector(privacy=level).modules, recogniser=OTHER, other_levels={})
        module_file.save(alone, folder / f"{name}.safetensors")
    for named in (None, folder):
        found = [modules_for([OTHER], None, named, "x", p) for p in (None, "standard", "strong")]
        assert [own.privacy for own in found] == ["standard", "standard", "strong"]
    with pytest.raises(ModulesError, match=r"modules of light privacy.*aspecd-fr train"):
        modules_for([OTHER], None, None, "x", "light")


def test_the_modules_of_the_first_release_are_refused_with_the_way_out():
    with pytest.raises(ModulesError, match=r"no longer shipped.*clone of release 0\.2\.0"):
        Protector(modules="0.1")


@pytest.mark.parametrize("name", ["buffalo_l", "raccoon_l", "cheetah_l"])
def test_the_refusal_says_what_training_takes(name, monkeypatch):
    def minutes(cores):
        monkeypatch.setattr(training_advice, "cores", lambda: cores)
        command = f"aspecd-fr train --pack {name} --dataset fairface"
        with pytest.raises(ModulesError, match=rf"w600k_r50.*\[train\].*{command}.*2 GB") as raised:
            Protector(pack=name)
        return int(re.search(r"about (\d+) minutes", str(raised.value))[1])

    monkeypatch.setattr(training_advice, "_gflops_of_a_core", lambda: 150)
    assert minutes(2) > 2.5 * minutes(8)


def test_the_advised_command_survives_a_shell(tmp_path):
    pack = str(tmp_path / "my models; $HOME")
    with pytest.raises(ModulesError) as raised:
        modules_for([OTHER], "aspecd", None, pack)
    _, install, _, command, _ = str(raised.value).split("`")
    assert shlex.split(command)[3:] == [pack, "--dataset", "fairface", "--method", "aspecd"]
    assert "[train,aspecd]" in install


@pytest.mark.parametrize("name", ["buffalo_s", "raccoon_s", "cheetah_s"])
def test_the_small_packs_have_shipped_modules(name):
    assert Protector(pack=name).modules.digest == Protector().modules.digest

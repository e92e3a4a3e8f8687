"""The methods' contract, their versions, and the modules that have been released."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from support import RELEASED, ROOT, cli, format_1_modules, strangers

from aspecd_fr import FitOptions, Gallery, InputError, ModulesError, Protector, check_method
from aspecd_fr.methods.registry import find_method, method_names
from aspecd_fr.numeric.gaussians import share_forms, transport_map
from aspecd_fr.protection import module_file
from aspecd_fr.protection.catalogue import installed_folder
from aspecd_fr.templates import unit

DIGESTS = {
    "transport": "646b0c2c65460f2762b2275eedc15769",
    "aspecd": "7342747e94a4e6a8ff33336857ec7ce3",
}


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_released_modules_give_what_they_gave(release):
    """Every 16th value of the output for made-up faces, written once by that release."""
    golden = safetensors.numpy.load_file(ROOT / "tests" / "data" / f"golden-{release}.safetensors")
    raw = golden.pop("raw")
    for name, expected in golden.items():
        method, profile, *privacy = name.split()
        if privacy == ["strong"]:  # the same code applies those, so their arrays are not kept
            continue
        protect = Protector(profile, method=method, modules=RELEASED[release])
        assert np.allclose(protect(raw)[:, ::16], expected, atol=2e-5), name
        assert release != "0.1" or protect.modules.digest == DIGESTS[method]


@pytest.mark.parametrize("method", DIGESTS)
def test_unmarked_templates_of_released_modules_are_never_protected_again(method):
    bare = np.array(Protector(method=method, modules=RELEASED["0.1"])(strangers(3)), np.float16)
    for rows in (bare, np.r_[strangers(2), bare[:1]]):
        with pytest.raises(InputError, match=r"already protected.*0\.1"):
            Protector()(rows)
    with pytest.raises(InputError, match="already protected"):
        Protector(modules=RELEASED["0.1"])(np.array(Protector()(strangers(1))))
    if method == "transport":
        assert np.allclose(Protector(modules=RELEASED["0.1"])(bare), bare, atol=1e-3)


def test_the_digest_covers_the_constants_and_the_version(tmp_path):
    modules = Protector().modules
    hotter = {"router.routing_temperature": np.array(9, np.float32)}
    profiles = {p: replace(f, arrays={**f.arrays, **hotter}) for p, f in modules.profiles.items()}
    changed, later = replace(modules, profiles=profiles), replace(modules, version=4)
    assert len({modules.digest, changed.digest, later.digest}) == 3
    assert not np.allclose(*(Protector(modules=m)(strangers(3)) for m in (modules, changed)))
    with pytest.raises(ModulesError, match="version 4"):
        Protector(modules=later)(strangers(1))
    with Gallery(tmp_path / "g", modules=RELEASED["0.1"]) as gallery:
        gallery.copy_to(tmp_path / "copy")
    (info,) = cli("info", tmp_path / "copy", "--json").lines
    assert (info["version"], info["modules"]) == (1, DIGESTS["transport"])


def test_a_protector_of_format_1_opens_and_gains_the_guards(tmp_path):
    (tmp_path / "old").write_bytes(format_1_modules(default=["gender"]))
    protect = Protector.load(tmp_path / "old")
    assert protect.suppress == ("gender",) and protect.modules.digest == DIGESTS["transport"]
    assert protect.modules.guards.raw_gauge and not protect.modules.leaks
    protect.save(tmp_path / "old")  # as an app may do at every start


def test_adapted_modules_open_but_are_said_to_leak(tmp_path, monkeypatch):
    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path))
    path = installed_folder(Protector().modules.recogniser) / "transport.safetensors"
    path.parent.mkdir(parents=True)
    path.write_bytes(format_1_modules(adapted=True))
    assert Protector.load(path)(strangers(2)).shape == (2, 512)
    for words in (["doctor"], ["doctor", "--modules", path]):
        ran = cli(*words)
        assert ran.code == 2 and "attributes can be read" in ran.out
    for make in (Protector, lambda: Gallery(tmp_path / "g", modules=path)):
        with pytest.raises(ModulesError, match="can be read"):
            make()
    np.save(tmp_path / "raw.npy", strangers(2))
    cli("protect", tmp_path / "raw.npy", tmp_path / "out.npy", "--modules", path).refused("be read")


def test_installed_modules_never_change_the_default_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path))
    modules = replace(Protector().modules, default=("age",))
    module_file.save(modules, installed_folder(modules.recogniser) / "transport.safetensors")
    assert Protector().suppress == ("ethnicity", "gender")


SEVEN = ["aspecd", "csn", "ive", "leace", "multi-ive", "pfrnet", "transport"]


@pytest.mark.parametrize("name", SEVEN)
def test_every_method_conforms(name):
    if name not in method_names():
        pytest.skip("needs plugins/baselines")
    check_method(name)


@pytest.mark.parametrize(
    ("protect", "rule"),
    [
        (lambda rows: rows[:, :9], "shape"),
        (lambda rows: rows, "must change"),
        (lambda rows: rows + np.random.default_rng().normal(size=rows.shape), "deterministic"),
        (lambda rows: rows - 5 * rows.mean(axis=0), "rows beside it"),
    ],
)
def test_the_conformance_check_catches_faults(protect, rule):
    class Faulty:
        def fit(self, faces, suppress, options):
            return protect

    with pytest.raises(AssertionError, match=rule):
        check_method(Faulty)


@pytest.mark.parametrize("seed", range(5))
def test_the_maths(seed):
    generator = np.random.default_rng(seed)
    source, target = (np.cov(generator.normal(size=(6, 20))) for _ in range(2))
    moved = transport_map(source, target)
    assert np.allclose(moved.T @ source @ moved, target) and np.allclose(moved, moved.T)
    matrices = np.tensordot(generator.normal(size=(9, 3)), generator.normal(size=(3, 5, 4)), 1)
    forms, mix = share_forms(matrices, generator.uniform(1, 9, 9), rank=4)
    assert np.allclose(np.einsum("cm,dmk->cdk", mix, forms), matrices)


def test_a_method_that_hides_nothing_does_not_conform():
    class Shuffling:
        def fit(self, faces, suppress, options):
            return self

        def load(self, arrays):
            return self

        def arrays(self):
            return {}

        def __call__(self, rows):
            return rows[:, ::-1]

    with pytest.raises(AssertionError, match="harder to read"):
        check_method(Shuffling)


def test_training_on_a_gpu_agrees_with_the_cpu():
    import torch

    from aspecd_fr.methods.conformance import _made_up_faces

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU with torch")
    faces = _made_up_faces(0, 900)
    for method in ("aspecd",):
        cpu, gpu = (
            unit(
                find_method(method).fit(faces, ["gender"], FitOptions(device=device))(
                    faces.templates
                )
            )
            for device in ("cpu", "cuda")
        )
        assert (cpu * gpu).sum(axis=1).mean() > 0.95

"""The three levels of privacy in one module file."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RELEASED, again, strangers

from aspecd_fr import AspecdError, InputError, ModulesError, Protector
from aspecd_fr.names import PRIVACIES
from aspecd_fr.numeric.arrays import from_json, to_json
from aspecd_fr.protection import module_file
from aspecd_fr.protection.keys import Key
from aspecd_fr.templates import unit

BOTH = "ethnicity", "gender"


def protected(modules, raw, profile=BOTH):
    return modules.rotated(unit(modules.module(profile)(unit(raw))))


@pytest.mark.parametrize("method", ["transport", "aspecd"])
def test_each_level_has_its_own_digest_and_thresholds(method):
    levels = [Protector(method=method).modules.at_privacy(privacy) for privacy in PRIVACIES]
    assert len({level.digest for level in levels}) == 3
    light, standard, strong = (level.rates(BOTH).alike.threshold(1e-4) for level in levels)
    assert light < standard < strong
    assert all(level.profiles.keys() == levels[0].profiles.keys() for level in levels)
    assert levels[0].at_privacy("standard").digest == levels[1].digest


@pytest.mark.parametrize(("weak", "strong"), list(combinations(PRIVACIES, 2)))
def test_strengthening_gives_what_protecting_afresh_does(weak, strong):
    raw, modules = strangers(20), Protector().modules
    old = modules.at_privacy(weak).locked(Key(b"a" * 32))
    new = modules.at_privacy(strong).locked(Key(b"b" * 32))
    for profile in modules.profiles:
        moved = old.strengthened(protected(old, raw, profile), profile, new)
        assert np.allclose(moved, protected(new, raw, profile), atol=1e-5)
    with pytest.raises(InputError, match="weaker"):
        new.strengthened(protected(new, raw), BOTH, old)


def test_a_fused_template_keeps_nothing_of_the_weaker_level():
    light, strong = (Protector(privacy=privacy).modules for privacy in ("light", "strong"))
    raw = strangers(20)
    fused = unit(protected(light, raw) + protected(light, again(raw)))
    moved = light.strengthened(fused, BOTH, strong)
    dropped = light.module(BOTH).shared_span[len(strong.module(BOTH).shared_span) :]
    assert np.abs(fused @ dropped.T).max() > 0.05 and np.abs(moved @ dropped.T).max() < 1e-5
    assert (moved * protected(strong, raw)).sum(axis=1).min() > 0.85


@pytest.mark.parametrize("stored", [np.float16, lambda rows: rows.round(3)])
def test_a_module_knows_exactly_its_own_level_and_profile(stored):
    modules, raw = Protector().modules, strangers(300)
    for made_at in PRIVACIES:
        rows = unit(stored(protected(modules.at_privacy(made_at), raw)))
        for privacy in PRIVACIES:
            for profile, module in modules.at_privacy(privacy).recognising.items():
                assert set(module.made(rows)) == {privacy == made_at and "age" not in profile}


def test_only_nested_modules_of_one_fit_strengthen():
    paper, ours = Protector(method="aspecd").modules, Protector().modules
    with pytest.raises(ModulesError, match="needs the photos"):
        paper.strengthened(unit(strangers(1)), BOTH, paper.at_privacy("strong"))
    with pytest.raises(ModulesError, match="other modules"):
        paper.strengthened(unit(strangers(1)), BOTH, ours.at_privacy("strong"))
    with pytest.raises(ModulesError, match="no light level"):
        Protector(modules=RELEASED["0.2"]).modules.at_privacy("light")


def test_a_stored_file_keeps_its_level_its_key_and_the_other_levels():
    key, shipped = Key(b"a" * 32), Protector().modules
    content = module_file.to_bytes(shipped.at_privacy("light").locked(key))
    opened = module_file.from_bytes(content, "a file")
    assert (opened.privacy, opened.privacies) == ("light", PRIVACIES)
    expected = shipped.at_privacy("strong").locked(key)
    for moved in (
        opened.at_privacy("strong").unlocked(key, "a file"),
        opened.unlocked(key, "a file").at_privacy("strong"),
    ):
        assert moved.digest == expected.digest and np.array_equal(moved.axes, expected.axes)
    assert from_json(safetensors.numpy.load(content)["manifest"])["format"] > 2


@pytest.fixture(scope="module")
def small_file():
    """The shipped levels without their large arrays."""
    modules = Protector().modules
    levels = {
        privacy: replace(
            level,
            profiles={BOTH: replace(level.profiles[BOTH], arrays={})},
            guards=replace(level.guards, shape=None, raw_gauge=None, protected_gauge=None),
            principal_axes=level.principal_axes[:, :2],
        )
        for privacy, level in modules.levels.items()
    }
    small = replace(modules, **vars(levels.pop("standard")), other_levels=levels, fitted_on=())
    return safetensors.numpy.load(module_file.to_bytes(small))


ANY_JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from([*PRIVACIES, "axes", "manifest"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*PRIVACIES, "axes"]), inner),
    max_leaves=4,
)


@settings(max_examples=60)
@given(depth=st.sampled_from([None, "axes", "guards", "profiles"]), value=ANY_JSON)
def test_damaged_levels_are_refused_or_harmless(small_file, depth, value):
    manifest = from_json(small_file["manifest"])
    if depth:
        manifest["other_levels"]["light"][depth] = value
    else:
        manifest["other_levels"] = value
    content = safetensors.numpy.save(small_file | {"manifest": to_json(manifest)})
    try:
        modules = module_file.from_bytes(content, "a file")
    except AspecdError as error:
        assert "not a well-formed" in str(error)
    else:
        assert all(modules.at_privacy(own).rates(BOTH).people for own in modules.privacies)


def test_standard_templates_compare_with_those_of_release_0_2_but_never_pass_for_them():
    old, new, raw = Protector(modules=RELEASED["0.2"]), Protector(), strangers(50)
    before, after = np.array(old(raw)), np.array(new(raw))
    assert (before * after).sum(axis=1).mean() > 0.8
    for protector, rows in ((old, after), (new, before)):
        assert not any(own.made(rows).any() for own in protector.modules.recognising.values())
        with pytest.raises(InputError, match="already protected"):
            protector(rows)

"""Completing modules of format 1, which release 0.1.0 stored without guards."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from aspecd_fr.protection.guards import Guards
from aspecd_fr.protection.module_set import ModuleSet

# For the modules that were released, by their digests: a module file without the modules' own
# arrays, which holds thresholds and guards that were measured for them later.
MEASURED = Path(__file__).with_name("format_1")
_RELEASED_TRANSPORT, _RELEASED_BASIS = (
    "646b0c2c65460f2762b2275eedc15769",
    "8ca9db3a65f06400088b24d2",
)
# Format 1 says only how many people were set aside from a fit.
# With at least this many, the fit had several thousand.
_SAFELY_ASIDE = {"transport": 900, "aspecd": 300}


def completed(old: ModuleSet, shipped: Path, read: Callable[[Path], ModuleSet]) -> ModuleSet:
    """`shipped` is the recogniser's default module file, which lends its guards of raw rows."""
    leaks = old.raw_rates.people < _SAFELY_ASIDE.get(old.method, 0)
    if not old.recogniser.pack or not shipped.is_file() or read(shipped).length != old.length:
        return replace(old, leaks=leaks)
    guards = Guards(read(shipped).guards.shape, read(shipped).guards.raw_gauge)
    # Adapting to a site's people kept the released basis, and changed the maps.
    same_basis = old.array_keys[old.strictest].get("basis") == _RELEASED_BASIS
    path = MEASURED / f"{_RELEASED_TRANSPORT if same_basis else old.digest}.safetensors"
    if not path.is_file():
        return replace(old, guards=guards, leaks=leaks)
    measured = read(path)
    guards = replace(measured.guards, shape=guards.shape, raw_gauge=guards.raw_gauge)
    if old.digest != path.stem:
        return replace(old, guards=guards, leaks=True)
    profiles = {
        name: replace(own, rates=measured.rates(name)) for name, own in old.profiles.items()
    }
    return replace(old, profiles=profiles, raw_rates=measured.raw_rates, guards=guards)

"""Remove the attributes that each person chooses from face templates, and keep the identity."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aspecd_fr.app import protect
    from aspecd_fr.errors import (
        AspecdError,
        GalleryError,
        InputError,
        ModulesError,
        PackError,
        PhotoError,
        SecretKeyError,
    )
    from aspecd_fr.gallery.gallery import Gallery
    from aspecd_fr.gallery.restoring import restore
    from aspecd_fr.gallery.results import (
        Candidate,
        Duplicate,
        Enrolment,
        Entry,
        Match,
        Receipt,
        Restoration,
        Verification,
    )
    from aspecd_fr.methods.conformance import check_method
    from aspecd_fr.methods.contract import FitOptions, LabelledTemplates
    from aspecd_fr.migration.conversion import Conversion, protect_batch, protect_store
    from aspecd_fr.protection.keys import keygen
    from aspecd_fr.protection.protector import Comparison, Protector
    from aspecd_fr.stores.records import Person
    from aspecd_fr.templates import Protected
    from aspecd_fr.verification import verify, verify_pairs

__version__ = "0.2.0"
__all__ = [
    "AspecdError",
    "Candidate",
    "Comparison",
    "Conversion",
    "Duplicate",
    "Enrolment",
    "Entry",
    "FitOptions",
    "Gallery",
    "GalleryError",
    "InputError",
    "LabelledTemplates",
    "Match",
    "ModulesError",
    "PackError",
    "Person",
    "PhotoError",
    "Protected",
    "Protector",
    "Receipt",
    "Restoration",
    "SecretKeyError",
    "Verification",
    "check_method",
    "keygen",
    "protect",
    "protect_batch",
    "protect_store",
    "restore",
    "verify",
    "verify_pairs",
]

# Searched in this order when a name is first used, so that `--help` loads no library.
_HOMES = (
    "errors",
    "templates",
    "methods.contract",
    "protection.keys",
    "protection.protector",
    "app",
    "migration.conversion",
    "gallery.results",
    "stores.records",
    "gallery.restoring",
    "gallery.gallery",
    "methods.conformance",
    "verification",
)


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f"{__name__}.{home}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

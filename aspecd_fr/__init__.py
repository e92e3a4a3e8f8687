"""Remove the attributes that each person chooses from face templates, and keep the identity."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aspecd_fr.app import protect
    from aspecd_fr.audit.job import audit_people
    from aspecd_fr.audit.report import Audit
    from aspecd_fr.errors import (
        AspecdError,
        GalleryError,
        InputError,
        ModulesError,
        PackError,
        PhotoError,
        SecretKeyError,
    )
    from aspecd_fr.faces.drawing import draw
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
    from aspecd_fr.training.job import TrainingResult, train
    from aspecd_fr.verification import verify, verify_pairs

__version__ = "0.3.0"
__all__ = [
    "AspecdError",
    "Audit",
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
    "TrainingResult",
    "Verification",
    "audit_people",
    "check_method",
    "draw",
    "keygen",
    "protect",
    "protect_batch",
    "protect_store",
    "restore",
    "train",
    "verify",
    "verify_pairs",
]

# Each name is imported when it is first used, so that `--help` loads no library.
_MODULES = {
    "app": ["protect"],
    "audit.job": ["audit_people"],
    "audit.report": ["Audit"],
    "errors": [name for name in __all__ if name.endswith("Error")],
    "faces.drawing": ["draw"],
    "gallery.gallery": ["Gallery"],
    "gallery.restoring": ["restore"],
    "gallery.results": [
        "Candidate",
        "Duplicate",
        "Enrolment",
        "Entry",
        "Match",
        "Receipt",
        "Restoration",
        "Verification",
    ],
    "methods.conformance": ["check_method"],
    "methods.contract": ["FitOptions", "LabelledTemplates"],
    "migration.conversion": ["Conversion", "protect_batch", "protect_store"],
    "protection.keys": ["keygen"],
    "protection.protector": ["Comparison", "Protector"],
    "stores.records": ["Person"],
    "templates": ["Protected"],
    "training.job": ["TrainingResult", "train"],
    "verification": ["verify", "verify_pairs"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

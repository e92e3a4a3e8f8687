"""What `info` says of a gallery."""

import shlex
from dataclasses import asdict
from typing import Any

from aspecd_fr.gallery.opening import Header, OpenGallery
from aspecd_fr.protection import reference
from aspecd_fr.protection.balancing import BATCH_PEOPLE, FEWEST_PEOPLE, can_balance
from aspecd_fr.protection.module_set import LEAKS

_SEALED = "The gallery is sealed: without its key, it shows only how many people there are."
BALANCING_EXPOSES = (
    "This gallery is not sealed, so balancing has a price: whoever has it and the enrolled photos "
    "of some of its people can read the others' attributes better than if it were not balanced."
)
_EXPOSED = (
    "Seal this gallery: it is balanced, so whoever has it and the enrolled photos of some of its "
    "people can read the others' attributes better than if it were not."
)


def overview(header: Header, gallery: OpenGallery | None, fmr: float) -> dict[str, Any]:
    """Without `gallery`, only what a sealed one shows to anyone."""
    modules, profiles = header.modules, []
    state = gallery.register.state() if gallery else header.outline()
    for profile, people in state.counts.items():
        assert gallery
        threshold, rates = (
            gallery.calibration.to_search(profile, state, fmr),
            modules.rates(profile),
        )
        poor, clear = (rates.miss_rate(threshold, easiest) for easiest in (False, True))
        profiles.append(
            {
                "suppress": list(profile),
                "people": people,
                "threshold": round(threshold, 4),
                "miss_rate_of_clear_photos": clear and round(clear, 3),
                "expected_miss_rate": poor and round(poor, 3),
            }
        )
    return {
        "gallery": header.store.name,
        "format": header.store.format(),
        "people": state.everyone,
        "balanced": state.everyone - state.batches[0] if gallery else None,
        "method": modules.method,
        "version": modules.version,
        "privacy": modules.privacy,
        "keyed": bool(header.seal or modules.lock),
        "sealed": bool(header.seal),
        "seal_with": None if header.seal else _sealing_command(header),
        "leaks": modules.leaks,
        "protection": protection(header, gallery),
        "reference": _reference(gallery) if gallery else [],
        "modules": modules.digest,
        "recogniser": asdict(modules.recogniser),
        "fmr": fmr,
        "profiles": profiles,
    }


def protection(header: Header, gallery: OpenGallery | None) -> str:
    if header.modules.leaks:
        return f"This gallery leaks: its modules {LEAKS}."
    if gallery is None:
        return _SEALED
    state = gallery.register.state()
    people, balanced = state.everyone, state.everyone - state.batches[0]
    if not header.seal:
        if balanced:
            problem = _EXPOSED
        elif header.modules.lock:
            problem = "The key only rotates the templates: names, dates and profiles can be read."
        else:
            problem = (
                "The gallery is not sealed: whoever has it can read the names, match the "
                "templates, and partly read the suppressed attributes."
            )
        return f"{problem} To seal it, run: {_sealing_command(header)}"
    sentences = [_SEALED]
    if balanced:
        who = (
            "Everyone was" if balanced == people else f"{balanced:,} of the {people:,} people were"
        )
        sentences.append(f"{who} balanced, which hides more from whoever has the key.")
    small = sum(n for size, n in state.batches.items() if size < min(people, BATCH_PEOPLE) / 2)
    if people >= FEWEST_PEOPLE and small > people / 10 and can_balance(header.modules):
        sentences.append("`aspecd-fr reenroll` would balance everyone together, and hide more.")
    return " ".join(sentences)


def _reference(gallery: OpenGallery) -> list[str]:
    """For the commonest profile, and the people who were balanced least."""
    state = gallery.register.state()
    if not state.everyone:
        return []
    profile = max(state.counts, key=state.counts.__getitem__)
    # Whoever has the enrolled photos undoes the balancing of a gallery that they can read.
    return reference.describe(gallery.modules, profile, min(+state.batches) * gallery.sealed)


def _sealing_command(header: Header) -> str:
    old_key = " --key OLD.key" if header.modules.lock else ""
    place = shlex.quote(header.store.name)
    return f"aspecd-fr copy {place} sealed.gallery{old_key} --new-key ~/keys/gallery.key"

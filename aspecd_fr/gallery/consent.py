"""Consent only grows: a person's profile is the union of all that was ever asked for them."""

from dataclasses import replace

from aspecd_fr.errors import InputError
from aspecd_fr.gallery.store import Record
from aspecd_fr.names import Profile, Suppress
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import Protector, default_profile
from aspecd_fr.templates import Array, Protected


def asked_profile(modules: ModuleSet, suppress: Suppress | None) -> Profile:
    profile = default_profile(modules, suppress)
    if not profile:
        raise InputError("a gallery stores protected templates only, so 'none' is refused")
    return profile


def union(modules: ModuleSet, *profiles: Profile) -> Profile:
    return modules.profile(dict.fromkeys(name for profile in profiles for name in profile))


def protect(modules: ModuleSet, templates: Array, profile: Profile) -> Protected:
    return Protector(profile, modules=modules)(templates)


def tightened(modules: ModuleSet, record: Record, profile: Profile) -> Record:
    profile = union(modules, record.about.suppress, profile)
    if profile == record.about.suppress:
        return record
    about = replace(record.about, suppress=profile)
    return replace(record, about=about, template=protect(modules, record.template, profile))


def consent_note(before: Profile | None, asked: Profile, after: Profile) -> str | None:
    if set(after) - set(asked):
        return (
            f"the profile stays {','.join(after)}: enrolling never loosens one; "
            "that takes forget and new photos"
        )
    if before is not None and before != after:
        return f"the profile was tightened to {','.join(after)}"
    return None

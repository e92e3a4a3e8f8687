"""Consent only grows: a person's profile is the union of all that was ever asked for them."""

import time
from dataclasses import replace
from datetime import date, datetime

from aspecd_fr.errors import InputError
from aspecd_fr.gallery.results import Expires
from aspecd_fr.names import Profile, Suppress, label
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import default_profile, protect_rows
from aspecd_fr.stores.records import NEVER, Record


def asked_profile(modules: ModuleSet, suppress: Suppress | None) -> Profile:
    profile = default_profile(modules, suppress)
    if not profile:
        raise InputError("a gallery stores protected templates only, so 'none' is refused")
    return profile


def union(modules: ModuleSet, *profiles: Profile) -> Profile:
    return modules.profile(dict.fromkeys(name for profile in profiles for name in profile))


def tightened(modules: ModuleSet, record: Record, profile: Profile) -> Record:
    profile = union(modules, record.suppress, profile)
    if profile == record.suppress:
        return record
    template = protect_rows(modules, record.template[None], profile)[0]
    return replace(record, template=template, updated=int(time.time()))


def on_terms(modules: ModuleSet, record: Record, profile: Profile, day: int | None) -> Record:
    """Tightened, and with this last day if one is given. The same object if nothing changes."""
    record = tightened(modules, record, profile)
    if day is None or day == record.last_day:
        return record
    return replace(record, last_day=day, updated=int(time.time()))


def last_day(expires: Expires) -> int | None:
    """Dates start with the year, since 02/03 is February in some places and March in others."""
    if expires is None:
        return None
    if isinstance(expires, date):
        return expires.toordinal()
    if label(str(expires)) == "never":
        return NEVER
    try:
        return datetime.fromisoformat(str(expires).strip().replace("/", "-")).toordinal()
    except ValueError:
        problem = f"expires must be a date such as 2031-12-31, or never, not {expires!r}"
        raise InputError(problem, "bad_date") from None

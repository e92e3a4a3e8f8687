"""The routes that list and change people, for the full token only."""

from dataclasses import replace
from functools import partial
from typing import Any

from aspecd_fr.errors import InputError, PhotoError
from aspecd_fr.gallery.consent import asked_profile
from aspecd_fr.gallery.gallery import Gallery
from aspecd_fr.gallery.results import Enrolment, Receipt
from aspecd_fr.service import schemas
from aspecd_fr.service.backend import Backend
from aspecd_fr.service.routing import Accepted, Call, Router
from aspecd_fr.stores.records import Person


def routes(backend: Backend) -> Router:
    router, gallery = Router("people", needs_full_token=True), backend.gallery

    @router.add(
        "POST /people/{id:path}/photos",
        Accepted(schemas.EnrolOptions, ("photo",), several=True),
        list[schemas.Enrolment],
    )
    async def enroll(call: Call[schemas.EnrolOptions]) -> list[Enrolment]:
        """Add photos of one person. It is an error if none of them can be used."""
        names, contents = zip(*call.photos, strict=True)
        work = partial(gallery.enroll, call.person, contents, **call.options.model_dump())
        results = await backend.write(work, call.photos)
        if all(result.status == "skipped" for result in results):
            raise PhotoError(str(results[0].reason), results[0].code)
        return [replace(result, photo=name) for result, name in zip(results, names, strict=True)]

    @router.add("GET /people", Accepted(schemas.PageOptions), schemas.Page)
    async def list_people(call: Call[schemas.PageOptions]) -> dict[str, Any]:
        """List who is enrolled, in the order of enrolment."""
        people, following = await backend.read(partial(gallery.page, **call.options.model_dump()))
        return {"people": [about.to_json() for about in people], "next": following}

    @router.add("GET /people/{id:path}", Accepted(schemas.Options), schemas.Person)
    async def show(call: Call[schemas.Options]) -> dict[str, object]:
        """Show what is suppressed for a person, and their dates."""
        return (await backend.read(lambda: gallery.person(call.person))).to_json()

    @router.add("PATCH /people/{id:path}", Accepted(schemas.Change, body_only=True), schemas.Person)
    async def change(call: Call[schemas.Change]) -> dict[str, object]:
        """Correct a person's id, or suppress more for them."""
        return (await backend.write(lambda: _change(gallery, call.person, call.options))).to_json()

    @router.add("DELETE /people/{id:path}", Accepted(schemas.Options), schemas.Receipt)
    async def forget(call: Call[schemas.Options]) -> Receipt:
        """Erase a person, and give a receipt."""
        return await backend.write(lambda: _forget(gallery, call.person))

    return router


def _change(gallery: Gallery, person: str, asked: schemas.Change) -> Person:
    if asked.person is None and asked.suppress is None:
        raise InputError("give a new id as 'person', or more attributes as 'suppress'")
    # Checked first, so that a refusal changes nothing.
    profile = None if asked.suppress is None else asked_profile(gallery.modules, asked.suppress)
    if asked.person is not None:
        person = gallery.rename(person, asked.person).person
    if profile:
        gallery.tighten(person, profile)
    return gallery.person(person)


def _forget(gallery: Gallery, person: str) -> Receipt:
    if not gallery.forget(person):
        raise InputError(f"{person} is not enrolled", "not_enrolled")
    return gallery.receipt(person)

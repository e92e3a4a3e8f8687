"""The routes that search and verify, which both tokens may call."""

from dataclasses import replace

from aspecd_fr.errors import AspecdError, PhotoError
from aspecd_fr.gallery.results import Match, Verification
from aspecd_fr.service import schemas
from aspecd_fr.service.backend import Backend
from aspecd_fr.service.routing import Accepted, Call, Router
from aspecd_fr.thresholds.rates import SEARCH_FMR


def routes(backend: Backend) -> Router:
    router, gallery = Router("matching"), backend.gallery

    @router.add("POST /search", Accepted(schemas.SearchOptions, ("photo",)), list[schemas.Match])
    async def search(call: Call[schemas.SearchOptions]) -> list[Match]:
        """Name every face in a photo."""
        (photo,), options = call.photos, call.options
        if not call.full_access and (options.fmr or 0) > SEARCH_FMR:
            raise AspecdError(f"this token may not raise fmr above {SEARCH_FMR}", "forbidden")
        found = await backend.search(photo, options.top, options.fmr)
        if found[0].box is None:
            raise PhotoError(str(found[0].reason), found[0].code)
        shown = found if call.full_access else map(_without_other_candidates, found)
        return [replace(match, photo=photo.name) for match in shown]

    @router.add(
        "POST /verify", Accepted(schemas.PairOptions, ("first", "second")), schemas.Verification
    )
    async def verify(call: Call[schemas.PairOptions]) -> Verification:
        """Check whether two photos show the same person."""
        (first, second), options = call.photos, call.options.model_dump()
        result = await backend.read(
            lambda: backend.verify(first.content, second.content, **options), call.photos
        )
        return replace(result, first=first.name, second=second.name)

    @router.add(
        "POST /people/{id:path}/verify",
        Accepted(schemas.ClaimOptions, ("photo",)),
        schemas.Verification,
    )
    async def verify_person(call: Call[schemas.ClaimOptions]) -> Verification:
        """Check whether a photo shows an enrolled person."""
        (photo,), options = call.photos, call.options.model_dump()
        result = await backend.read(
            lambda: gallery.verify(call.person, photo.content, **options), call.photos
        )
        return replace(result, second=photo.name)

    return router


def _without_other_candidates(match: Match) -> Match:
    """People below the threshold would let the search token list the gallery."""
    named = tuple(each for each in match.candidates if each.person == match.person)
    return replace(match, candidates=named)

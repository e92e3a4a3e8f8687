"""The options that routes take, and the shapes of their replies."""

from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from aspecd_fr.gallery import results
from aspecd_fr.gallery.matching import MAX_TOP

_Rate = Annotated[float | None, Field(gt=0, lt=1, description="the false match rate")]
_Face = Annotated[int | None, Field(ge=1, description="the Nth face from the left")]
_Suppress = Annotated[
    str | list[str] | None, Field(description="attributes to remove, as in gender,age")
]


class Options(BaseModel):
    """Those of a route that takes none, and the base of all others."""

    model_config = ConfigDict(allow_inf_nan=False)


class SearchOptions(Options):
    top: int = Field(5, ge=1, le=MAX_TOP, description="how many candidates to list for each face")
    fmr: _Rate = None


class ClaimOptions(Options):
    face: _Face = None
    fmr: _Rate = None


class PairOptions(Options):
    suppress: _Suppress = None
    fmr: _Rate = None


class EnrolOptions(Options):
    suppress: _Suppress = None
    replace: bool = Field(False, description="discard the person's earlier photos")
    face: _Face = None
    expires: str | None = Field(None, description="the last day, as in 2031-12-31, or never")


class PageOptions(Options):
    start: int = Field(0, ge=0, lt=2**31, description="the `next` of the page before")
    limit: int = Field(100, ge=1, le=1000)


class Change(Options):
    person: str | None = Field(None, description="the new id")
    suppress: _Suppress = None


class Person(BaseModel):
    person: str
    suppress: list[str]
    photos: int
    enrolled: str
    updated: str
    expires: str | None
    uid: str


class Page(BaseModel):
    people: list[Person]
    next: int | None


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Error(BaseModel):
    code: str
    message: str


def _line(result: type, **more: Any) -> Any:
    """The model of a command's JSON line. A result for a photo has no `row`."""
    own: dict[str, Any] = {
        field.name: (field.type, ...) for field in fields(result) if field.name != "row"
    }
    return create_model(result.__name__, **own | more)


Match, Enrolment = _line(results.Match), _line(results.Enrolment)
Verification = _line(results.Verification)
Receipt = _line(results.Receipt, status=(Literal["forgotten"], "forgotten"))

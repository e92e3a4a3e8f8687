"""Declaring a route together with all that it accepts.

Every route is added through `Router.add`, so its handler runs only once the whole request has
been read and nothing in it is unknown. If a name were ignored instead, `supress=age` would remove
less than was asked, and `DELETE ...?dry_run=true` would erase someone.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fastapi import APIRouter, Request

from aspecd_fr.errors import AspecdError, InputError
from aspecd_fr.service import schemas
from aspecd_fr.service.bodies import MAX_PHOTOS, Fields, Upload, read_body

Options = TypeVar("Options", bound=schemas.Options)

_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "description": "a photo in base64, or a data URL"}
_ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
_ERRORS: dict[int | str, dict[str, Any]] = {
    statuses: {"model": schemas.Error, "description": "A failure"} for statuses in ("4XX", "5XX")
}


@dataclass(frozen=True)
class Call(Generic[Options]):
    """A request that is complete and valid."""

    person: str  # the id in the path, if it has one
    options: Options
    photos: list[Upload]
    full_access: bool


Handler = Callable[[Call[Options]], Awaitable[Any]]


@dataclass(frozen=True)
class Accepted(Generic[Options]):
    """What a route accepts. Options may be in the query or the body, unless `body_only`."""

    options: type[Options]
    photos: tuple[str, ...] = ()  # the names of the fields that hold them
    several: bool = False  # whether a photo's field may repeat
    body_only: bool = False

    async def read(self, request: Request) -> Call[Options]:
        query = request.query_params.multi_items()
        if query and self.body_only:
            raise InputError(f"send '{query[0][0][:40]}' in the JSON body, not in the query")
        fields: Fields = [*query, *await read_body(request, self.photos)]
        photos = self._photos([field for field in fields if isinstance(field[1], Upload)])
        options = self._options([field for field in fields if not isinstance(field[1], Upload)])
        return Call(request.path_params.get("id", ""), options, photos, request.auth)

    def _photos(self, uploads: Fields) -> list[Upload]:
        names = [name for name, _ in uploads]
        if names and not self.photos:
            raise InputError("this route takes no photo")
        if set(names) != set(self.photos) or (len(names) > len(self.photos) and not self.several):
            wanted = " and ".join(f"'{name}'" for name in self.photos)
            raise InputError(
                f"send {wanted} as a multipart file with a filename, or as base64 in a JSON body"
                + ", or send the photo as the whole body" * (len(self.photos) == 1),
                "no_photo",
            )
        if len(names) > MAX_PHOTOS:
            raise InputError(f"there are more than the limit of {MAX_PHOTOS} photos", "too_large")
        return [photo for _, photo in sorted(uploads, key=lambda own: self.photos.index(own[0]))]

    def _options(self, fields: Fields) -> Options:
        """A blank value is as if not given, as in a manifest. Several `suppress` add up."""
        known, given = self.options.model_fields, dict[str, Any]()
        for name, value in fields:
            if name not in known:
                takes = ", ".join(known) or "none"
                raise InputError(f"there is no option '{name[:40]}'; this route takes {takes}")
            if value is None or (isinstance(value, str) and not value.strip()):
                continue
            if name == "suppress":
                given.setdefault(name, []).extend(value if isinstance(value, list) else [value])
            elif given.setdefault(name, value) != value:
                raise InputError(f"{name} is given twice, with different values")
        return self.options.model_validate(given)

    def openapi(self, path: str) -> dict[str, Any]:
        options = self.options.model_json_schema()["properties"]
        query = [{"name": name, "in": "query", "schema": own} for name, own in options.items()]
        described: dict[str, Any] = {
            "parameters": [_ID] * ("{id" in path) + ([] if self.body_only else query)
        }
        bodies = {"application/json": self._object(_BASE64, options)}
        if self.photos:
            bodies["multipart/form-data"] = self._object(_FILE, {})
        if len(self.photos) == 1:
            bodies["application/octet-stream"] = _FILE
        if self.photos or self.body_only:
            content = {kind: {"schema": schema} for kind, schema in bodies.items()}
            described["requestBody"] = {"required": True, "content": content}
        return described

    def _object(self, photo: dict[str, str], options: dict[str, Any]) -> dict[str, Any]:
        kind = {"type": "array", "items": photo, "minItems": 1} if self.several else photo
        properties = dict.fromkeys(self.photos, kind) | options
        return {"type": "object", "properties": properties, "required": list(self.photos)}


class Router:
    def __init__(self, tag: str, *, needs_full_token: bool = False) -> None:
        self.routes = APIRouter(tags=[tag], responses=_ERRORS)
        self._needs_full_token = needs_full_token

    def add(
        self, route: str, accepted: Accepted[Options], reply: Any
    ) -> Callable[[Handler[Options]], None]:
        """A decorator for the handler of a route such as `POST /search`."""
        method, path = route.split()

        def register(handler: Handler[Options]) -> None:
            async def endpoint(request: Request) -> Any:
                if self._needs_full_token and not request.auth:
                    raise AspecdError("this token may only search and verify", "forbidden")
                return await handler(await accepted.read(request))

            self.routes.add_api_route(
                path,
                endpoint,
                methods=[method],
                name=handler.__name__,
                description=handler.__doc__,
                response_model=reply,
                openapi_extra=accepted.openapi(path),
            )

        return register

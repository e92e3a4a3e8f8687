"""`serve`."""

from argparse import Namespace
from contextlib import closing
from ipaddress import ip_address
from typing import TYPE_CHECKING

import aspecd_fr
from aspecd_fr import progress
from aspecd_fr.cli.commands import GALLERY, MODELS, argument, command
from aspecd_fr.cli.inputs import model_options, modules_to_come
from aspecd_fr.cli.output import DONE, emit, show
from aspecd_fr.errors import MissingGalleryError, require_extra

if TYPE_CHECKING:
    from aspecd_fr.gallery.gallery import Gallery
    from aspecd_fr.service.tokens import Tokens


@command(
    "serve",
    "answer HTTP requests on a gallery, for clients with the token in ASPECD_FR_TOKEN",
    GALLERY,
    argument("--host", default="127.0.0.1", help="(default: 127.0.0.1, this machine only)"),
    argument(
        "--port", type=int, default=8000, metavar="N", help="(default: 8000; 0 picks a free one)"
    ),
    argument(
        "--cors",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let browser pages from this origin call the service; may be repeated (default: none)",
    ),
    *MODELS,
)
def serve(args: Namespace) -> int:
    require_extra("serve", "fastapi", "python_multipart", "uvicorn")
    from aspecd_fr.service import cors, server
    from aspecd_fr.service.backend import Backend
    from aspecd_fr.service.tokens import Tokens

    tokens = Tokens.from_environment()
    origins = [cors.checked_origin(origin) for origin in args.cors]
    with (
        server.listen(args.host, args.port) as listener,
        _opened(args) as gallery,
        closing(Backend(gallery, args.pack, args.device)) as backend,
    ):
        backend.warm_up()
        host, port = listener.getsockname()[:2]
        app = server.application(backend, tokens, origins)
        server.run(app, listener, lambda: _announce(host, port, tokens, args.json))
    return DONE


def _opened(args: Namespace) -> "Gallery":
    try:
        return aspecd_fr.Gallery(args.gallery, create=False, **model_options(args))
    except MissingGalleryError as missing:
        modules_to_come(args, needs_faces=True)
        progress.say(f"Making an empty gallery, since {missing}.")
    return aspecd_fr.Gallery(args.gallery, **model_options(args))


def _announce(host: str, port: int, tokens: "Tokens", as_json: bool) -> None:
    if not ip_address(host).is_loopback:
        progress.say("Photos and tokens travel unencrypted; put a TLS proxy in front.")
    progress.visible = False
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if as_json:
        emit({"url": url, "token": tokens.full if tokens.generated else None})
        return
    if tokens.generated:
        show(f"ASPECD_FR_TOKEN is not set, so this run's token is {tokens.full}")
    show(f"Ready at {url}")


COMMANDS = [serve]

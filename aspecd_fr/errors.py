"""The errors that the package raises on purpose."""

import importlib.util


class AspecdError(Exception):
    """A failure whose message names its cause and, where there is one, the cure."""


class InputError(AspecdError, ValueError):
    """An argument, table or array that cannot be used as it is."""


class PhotoError(InputError):
    """A photo that is unreadable, or that shows no face fit for the job."""


class PackError(AspecdError):
    """Face models that are missing or damaged, or that cannot run on the device asked for."""


class ModulesError(AspecdError):
    """Modules that are missing, malformed, or made for another recogniser."""


class GalleryError(AspecdError):
    """A gallery that is missing, damaged, unreachable, or at odds with an option."""


class MissingGalleryError(GalleryError):
    """No gallery has been made at this place."""


def require_extra(extra: str, *packages: str) -> None:
    """Name the optional dependency group to install, before any long work starts."""
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        raise AspecdError(
            f"this needs the '{extra}' extra ({', '.join(missing)} not installed): "
            f'in a clone of aspecd-fr, run pip install ".[{extra}]"'
        )

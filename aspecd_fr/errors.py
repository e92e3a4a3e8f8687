"""The errors that the package raises on purpose."""

import importlib.util

POOR_FACE = "poor_face"  # the code for a face that cannot be matched safely


class AspecdError(Exception):
    """A failure whose message names its cause and, where there is one, the cure.

    Every error that the package raises on purpose derives from it.

    Attributes:
        code: Names the cause for programs, and stays the same when the wording changes.

    Example:
        >>> try:
        ...     gallery.person("nobody")
        ... except aspecd_fr.AspecdError as error:
        ...     print(error.code)
        not_enrolled
    """

    code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class InputError(AspecdError, ValueError):
    """An argument, table or array that cannot be used as it is.

    Example:
        >>> gallery.rename("e017", "e018")
        Traceback (most recent call last):
        aspecd_fr.errors.InputError: e018 is already enrolled; ...
    """

    code = "bad_input"


class PhotoError(InputError):
    """A photo that is unreadable, or that shows no face fit for the job.

    Example:
        >>> gallery.verify("e017", b"not a photo")
        Traceback (most recent call last):
        aspecd_fr.errors.PhotoError: the photo: ...
    """

    code = "bad_photo"


class PackError(AspecdError):
    """Face models that are missing or damaged, or that cannot run on the device asked for.

    Example:
        >>> aspecd_fr.verify("door.jpg", "door.jpg", pack="./no/such/folder")
        Traceback (most recent call last):
        aspecd_fr.errors.PackError: the pack ...
    """

    code = "bad_pack"


class ModulesError(AspecdError):
    """Modules that are missing, malformed, or made for another recogniser.

    Example:
        >>> aspecd_fr.Protector("glasses")
        Traceback (most recent call last):
        aspecd_fr.errors.ModulesError: ... cannot suppress glasses ...
    """

    code = "bad_modules"


class SecretKeyError(AspecdError):
    """A key that is missing, unreadable, or not the one that the templates were made with.

    Example:
        >>> aspecd_fr.Protector(key="missing.key")
        Traceback (most recent call last):
        aspecd_fr.errors.SecretKeyError: the key file cannot be read: ...
    """

    code = "bad_key"


class GalleryError(AspecdError):
    """A gallery that is missing, damaged, unreachable, or at odds with an option.

    Example:
        >>> aspecd_fr.Gallery("door.jpg")
        Traceback (most recent call last):
        aspecd_fr.errors.GalleryError: door.jpg is not a gallery, or is damaged
    """

    code = "bad_gallery"


class MissingGalleryError(GalleryError):
    """No gallery has been made at this place."""

    code = "no_gallery"


def require_extra(extra: str, *packages: str) -> None:
    """Name the optional dependency group to install, before any long work starts."""
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        raise AspecdError(
            f"this needs the '{extra}' extra ({', '.join(missing)} not installed): "
            f'in a clone of aspecd-fr, run pip install ".[{extra}]"',
            code="missing_extra",
        )

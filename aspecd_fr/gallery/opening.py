"""Making, opening and migrating a gallery. It carries its modules, so it outlives its release."""

import hashlib
import hmac
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from aspecd_fr.errors import (
    GalleryError,
    InputError,
    MissingGalleryError,
    ModulesError,
    SecretKeyError,
)
from aspecd_fr.files import StrPath, expand_user, keyed_digest
from aspecd_fr.gallery.calibration import Calibration
from aspecd_fr.gallery.history import History
from aspecd_fr.packs import possible_recognisers
from aspecd_fr.progress import say, track
from aspecd_fr.protection import module_file
from aspecd_fr.protection.catalogue import modules_for_pack
from aspecd_fr.protection.keys import Key, find_key, is_new_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.search.codes import Coder
from aspecd_fr.stores.contract import FORMAT, Store, damaged
from aspecd_fr.stores.envelopes import SealedEnvelope
from aspecd_fr.stores.format_1 import Format1Register, format_1_settings
from aspecd_fr.stores.register import Register, write_state
from aspecd_fr.stores.settings import Settings
from aspecd_fr.stores.state import State

FINISHED = b"yes"  # the setting `finished`, unless the gallery is a copy that is being written
_ID_BYTES = 32


@dataclass(frozen=True)
class OpenGallery:
    """The parts of a gallery whose records can be read."""

    register: Register
    modules: ModuleSet
    salt: bytes  # of the erasure log; a gallery shares it with its copies
    coder: Callable[[], Coder]
    key: Key | None = None

    @property
    def name(self) -> str:
        return self.register.store.name

    @property
    def sealed(self) -> bool:
        return self.register.envelope.sealed

    @cached_property
    def history(self) -> History:
        return History(self.register, self.modules, self.salt)

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration(self.register, self.modules)

    @cached_property
    def photo_salt(self) -> bytes:
        """Of the digests by which a photo is known again."""
        self.modules.require_key()
        if self.modules.key:  # format 2 masked it, so that a thief could not test a photo
            return self.modules.key.masked(self.register.settings["masked salt"])
        return self.register.setting("photo salt") or self.salt


@dataclass(frozen=True)
class Header:
    """What anyone can read of a gallery, sealed or not."""

    store: Store
    format: int
    modules: ModuleSet
    modules_file: bytes
    seal: bytes | None  # the gallery's random id, and the value that checks its key

    @property
    def what(self) -> str:
        return f"the gallery {self.store.name}"

    def outline(self) -> State:
        """Of a sealed gallery."""
        return State.from_bytes(Settings(self.store)["outline"])

    def open(self, key: Key | None, migrate: bool = True) -> OpenGallery:
        """A gallery of format 1 is migrated, unless it is read-only or `migrate` is false."""
        if self.seal is not None:
            return _opened(self._sealed_settings(key), self.modules, key)
        modules = self.modules.unlocked(key, self.what)
        if self.format == 1:
            return _opened_format_1(self.store, modules, migrate)
        return _opened(Settings(self.store), modules, key)

    def _sealed_settings(self, key: Key | None) -> Settings:
        if key is None or self.seal is None:
            problem = f"{self.what} is sealed, and needs its key (`key=` in Python)"
            raise SecretKeyError(problem, "no_key")
        envelope = SealedEnvelope(key.secret, self.seal[:_ID_BYTES])
        if not hmac.compare_digest(envelope.key_check, self.seal[_ID_BYTES:]):
            raise SecretKeyError(f"{self.what} was sealed with another key", "wrong_key")
        settings = Settings(self.store, envelope)
        if settings["digest of the modules"] != hashlib.sha256(self.modules_file).digest():
            raise damaged(self.store.name, "its modules were altered")
        return settings


def read_header(store: Store) -> Header:
    version, shown = store.format(), Settings(store)
    if not version:
        raise MissingGalleryError(f"there is no gallery at {store.name}")
    if version > FORMAT:
        raise GalleryError(
            f"the gallery {store.name} has format {version}, newer than this release's {FORMAT}, "
            "or is damaged; upgrade",
            "newer_format",
        )
    try:
        settings = format_1_settings(store) if version == 1 else shown
        content = settings["modules"] if settings["finished"] == FINISHED else None
    except GalleryError:
        if store.format() == version:
            raise
        return read_header(store)  # another process has just migrated it
    if content is None:
        problem = f"the gallery {store.name} is a copy that was cut short; run the copy again"
        raise GalleryError(problem, "unfinished_copy")
    try:
        modules = module_file.from_bytes(content, "its copy of the modules")
    except ModulesError as error:
        raise GalleryError(f"the gallery {store.name} cannot be opened: {error}") from None
    return Header(store, version, modules, content, shown.get("seal"))


def new_modules(
    method: str | None,
    modules: StrPath | ModuleSet | None,
    privacy: str | None,
    key: StrPath | None,
    pack: StrPath | None,
) -> ModuleSet:
    """For a gallery that is not there yet. Modules that were saved with a key need it."""
    found = modules_for_pack(pack, method, modules, privacy)
    own_key = None if is_new_key(key) else find_key(key)
    if found.lock:
        found = found.unlocked(own_key, "the protector")
        found.require_key()
    found.require_safe()
    return found


def check_places(place: StrPath, key: StrPath | None) -> None:
    if key is not None and expand_user(key).resolve() == expand_user(place).resolve():
        raise InputError("the key and the gallery must be two files")


def create(store: Store, modules: ModuleSet, key: Key | None) -> None:
    """Make an empty gallery, sealed if there is a key, unless another process just has."""
    salts = {"salt": secrets.token_bytes(32), "photo salt": secrets.token_bytes(32)}
    with store.creating():
        if not store.format():
            store.make_tables()
            write_settings(store, modules.locked(None), key, salts)
            Settings(store)["finished"] = FINISHED


def write_settings(
    store: Store, modules: ModuleSet, key: Key | None, salts: Mapping[str, bytes]
) -> OpenGallery:
    """Inside `writing`: make empty tables an empty gallery."""
    settings, content = Settings(store), module_file.to_bytes(modules)
    settings["modules"] = content
    if key:
        gallery_id = secrets.token_bytes(_ID_BYTES)
        envelope = SealedEnvelope(key.secret, gallery_id)
        settings["seal"] = gallery_id + envelope.key_check
        settings = Settings(store, envelope)
        settings["digest of the modules"] = hashlib.sha256(content).digest()
    for name, value in salts.items():
        settings[name] = value
    settings["quantisers"] = Coder.for_axes(modules.axes).to_bytes()
    settings["calibration"], settings["inherited secrets"] = b"{}", b""
    settings["purged before"] = b"0"
    write_state(settings, State(keyed_digest(salts["salt"], modules.digest.encode()).hex()))
    return _opened(settings, modules, key)


def check_options(
    header: Header,
    method: str | None,
    modules: StrPath | ModuleSet | None,
    privacy: str | None,
    pack: StrPath | None,
) -> None:
    """A gallery supplies its own modules, and no option may contradict them."""
    what, own = header.what, header.modules
    if method not in (None, own.method):
        raise GalleryError(f"{what} was made with the method {own.method}, not {method}")
    if privacy not in (None, own.privacy):
        raise GalleryError(
            f"{what} was made with {own.privacy} privacy; `aspecd-fr copy --privacy` moves to a "
            "stronger level, and `aspecd-fr reenroll --privacy` to any"
        )
    if modules is not None:
        named = modules_for_pack(None, method, modules, own.privacy)
        if named.keyless_digest != own.keyless_digest:
            raise GalleryError(
                f"{what} was made with other modules; `aspecd-fr reenroll` moves to new ones"
            )
    if pack is not None:
        own.recogniser.require_among(possible_recognisers(pack), f"{what} is")


def _opened(settings: Settings, modules: ModuleSet, key: Key | None) -> OpenGallery:
    try:
        identity = State.from_bytes(settings["totals"]).identity
    except ValueError:  # they are sealed, and the setting that says so has gone
        raise damaged(settings.store.name, "its totals cannot be read") from None
    coder = cache(lambda: Coder.from_bytes(settings["quantisers"]))
    register = Register(settings, identity, modules.digest, coder)
    return OpenGallery(register, modules, settings["salt"], coder, key)


def _opened_format_1(store: Store, modules: ModuleSet, migrate: bool) -> OpenGallery:
    try:
        salt = format_1_settings(store)["salt"]
    except GalleryError:
        if store.format() == 1:
            raise
        return _opened(Settings(store), modules, None)  # another process has just migrated it
    coder = cache(lambda: Coder.for_axes(modules.axes))
    old = OpenGallery(Format1Register(store, "", modules.digest, coder, salt), modules, salt, coder)
    try:
        return _migrated(old) if migrate else old
    except GalleryError as error:
        if error.code != "read_only":
            raise
        return old


def _migrated(old: OpenGallery) -> OpenGallery:
    """In one transaction, so that whatever happens the gallery is of one format or the other."""
    store = old.register.store
    with store.writing():
        if store.format() == 1:
            store.check()
            tables = store.format_1()
            pages = old.register.pages()
            tables.begin_migration()
            new = write_settings(store, old.modules, None, {"salt": old.salt})
            Settings(store)["finished"] = FINISHED
            for page in track(pages, "upgrading", unit="blocks"):
                new.register.write([(None, record) for record in page])
            tables.end_migration()
            new.calibration.save()
    say(f"Upgraded {store.name} to format {FORMAT}.")
    return _opened(Settings(store), old.modules, None)

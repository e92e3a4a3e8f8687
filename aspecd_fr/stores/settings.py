"""A gallery's settings: its modules, its secrets, its totals and whatever else has a name."""

from dataclasses import dataclass

from aspecd_fr.stores.contract import Store, damaged
from aspecd_fr.stores.envelopes import UNSEALED, Envelope

_PADDED_BYTES = 4096


@dataclass(frozen=True)
class Settings:
    """With the default envelope, those that a sealed gallery shows without its key."""

    store: Store
    envelope: Envelope = UNSEALED

    def get(self, name: str) -> bytes | None:
        """A sealed gallery has every setting, so that one which was deleted shows."""
        stored = self.store.setting(name)
        return None if stored is None and not self.envelope.sealed else self.unwrap(name, stored)

    def __getitem__(self, name: str) -> bytes:
        return self.unwrap(name, self.store.setting(name))

    def __setitem__(self, name: str, value: bytes) -> None:
        stored = self.envelope.wrap(value, b"setting", name.encode(), _PADDED_BYTES)
        self.store.set_setting(name, stored)

    def unwrap(self, name: str, stored: bytes | None) -> bytes:
        value = self.envelope.unwrap(stored, b"setting", name.encode())
        if value is None:
            raise damaged(self.store.name, f"its setting '{name}' is missing or was altered")
        return value

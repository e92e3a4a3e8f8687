"""Copying a gallery whole: as a backup, or between a file and a server."""

from aspecd_fr.batching import batches
from aspecd_fr.errors import GalleryError
from aspecd_fr.files import StrPath
from aspecd_fr.gallery import opening
from aspecd_fr.gallery.calibration import Calibration
from aspecd_fr.gallery.store import PAGE, Store, open_store
from aspecd_fr.progress import track
from aspecd_fr.protection.module_set import ModuleSet


def copy_store(source: Store, modules: ModuleSet, key: bytes, place: StrPath) -> int:
    """The source is read a page at a time, so its users are not held up, and no person is torn."""
    target = open_store(place)
    try:
        # A copy that was cut short is not taken for a gallery, and is started afresh.
        if target.exists() and target.setting(opening.UNFINISHED) != b"yes":
            raise GalleryError(f"{target.name} already exists, and is never overwritten")
        opening.create(target, modules, key, unfinished=True)
        if target.setting("key") != key:
            raise GalleryError(f"{target.name} is an unfinished copy of another gallery")
        for page in batches(target.people(), PAGE):
            with target.writing():
                target.remove([about.person for about in page])
        people = track(source.people(), "copying", sum(source.counts().values()), "people")
        for page in batches(people, PAGE):
            records = source.get([about.person for about in page])
            with target.writing():
                target.put([records[about.person] for about in page if about.person in records])
        target.settle()
        Calibration(target, modules).save()
        target.set_setting(opening.UNFINISHED, b"no")
        return sum(target.counts().values())
    finally:
        target.close()

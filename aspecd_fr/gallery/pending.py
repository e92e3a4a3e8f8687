"""A person's record on its way into the gallery, and what the caller is told of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from aspecd_fr.files import path_of
from aspecd_fr.gallery.identity import Identity
from aspecd_fr.gallery.requests import Request, Sample
from aspecd_fr.gallery.results import Enrolment, Refusal, Status
from aspecd_fr.names import Profile
from aspecd_fr.stores.records import NEVER, Record
from aspecd_fr.stores.state import State
from aspecd_fr.templates import Array

CHANGED = "the person's record was changed while this ran; run it again", "changed_meanwhile"
_NO_NOTE = None, None


@dataclass(slots=True)
class PendingRecord:
    """What is to become of one person's record. Nothing is, if `new` is `old`."""

    request: Request
    read_at: State  # the gallery's totals when the next three were read
    old: Record | None
    returning: Identity | None  # who they were, if they have had a record before
    refusal: Refusal | None  # of all their samples
    asked: Profile = ()
    new: Record | None = None
    outcomes: Mapping[bytes, Refusal | None] = field(default_factory=dict)  # of new samples
    # Class posteriors of a template that is wholly new, and so can be balanced. Never stored.
    posteriors: Array | None = field(default=None, repr=False)

    def results(self, resembles: str | None) -> list[Enrolment]:
        """One for each photo or row."""
        person, results, seen = self.request.person, [], set()
        unchanged, note = self._change_of_terms() if self.old else ("unchanged", _NO_NOTE)
        for sample in self.request.samples:
            status: Status = unchanged
            refusal = self.refusal or self._refusal(sample)
            if refusal:
                status = "skipped"
            elif sample.digest in self.outcomes and sample.digest not in seen:
                status = "enrolled"
                seen.add(sample.digest)
            photo = path_of(sample.photo) if sample.row is None else None
            rest = *(refusal or note), resembles if status == "enrolled" else None
            results.append(Enrolment(photo, sample.row, person, status, *rest))
        return results

    def _refusal(self, sample: Sample) -> Refusal | None:
        if sample.digest in self.outcomes:
            return self.outcomes[sample.digest]
        if self.new and sample.digest in self.new.digests:
            return None
        return sample.refusal or CHANGED

    def _change_of_terms(self) -> tuple[Status, tuple[str | None, str | None]]:
        old, new = self.old, self.new
        if old and new:
            profile, stricter = ",".join(new.suppress), set(new.suppress) - set(self.asked)
            if new.suppress != old.suppress:
                note = f"the profile was tightened to {profile}"
                if stricter:
                    note += "; loosening one takes forget and new photos"
                return "tightened", (note, "tightened")
            if new.last_day != old.last_day:
                day = "never" if new.last_day == NEVER else date.fromordinal(new.last_day)
                return "updated", (f"the record now expires {day}", "expiry_changed")
            if stricter:
                note = "enrolling never loosens one; that takes forget and new photos"
                return "unchanged", (f"the profile stays {profile}: {note}", "profile_kept")
        return "unchanged", _NO_NOTE

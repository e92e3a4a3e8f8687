"""What a gallery should hold after any history, written as plainly as possible.

The model sees every event as it happens, so it needs no log. A photo is a pair of numbers: whose
face it shows, and which photo of them it is.
"""

import itertools
from dataclasses import dataclass, field, replace
from datetime import date

NEVER = date.max


@dataclass(frozen=True)
class Record:
    people: tuple  # more than one after a merge
    photos: frozenset
    suppress: frozenset
    expires: date
    replaced_at: int = 0  # the step at which its photos were last replaced
    replaced: frozenset = frozenset()

    @property
    def face(self):
        return min(self.photos)[0]


@dataclass
class Model:
    records: dict = field(default_factory=dict)  # by name
    terms: dict = field(default_factory=dict)  # each person's latest profile and expiry
    replaced_at: dict = field(default_factory=dict)
    forgotten: set = field(default_factory=set)
    retired_names: set = field(default_factory=set)  # that someone was erased from, or has left
    left: set = field(default_factory=set)  # a name, and someone who went on under another
    merged: set = field(default_factory=set)  # people who have ever shared a record
    waiting: dict = field(default_factory=dict)  # by name: people whom a restore left no record
    moved: dict = field(default_factory=dict)  # the records of the gallery that is re-enrolled
    moved_suppress: dict = field(default_factory=dict)  # what only that gallery has tightened
    steps: itertools.count = field(default_factory=lambda: itertools.count(1))

    def enrol(self, name, photos, suppress, expires, replacing, again):
        """`photos` are all of one face."""
        old, photos = self.records.get(name), frozenset(photos)
        if old is None:
            people = tuple(self.waiting.get(name, ()))
            alive = tuple(person for person in people if person not in self.forgotten)
            replaced_at = max((self.replaced_at.get(person, 0) for person in alive), default=0)
            if not again and (name in self.retired_names or replaced_at or alive != people):
                return
            self.waiting.pop(name, None)
            old = Record(alive or (next(self.steps),), frozenset(), frozenset(), NEVER, replaced_at)
            old = self.up_to_date(old) if alive else old
            replacing, keeps_profile = replacing and bool(alive), bool(alive)
        else:
            keeps_profile = replacing
        asked = suppress or (set() if keeps_profile else {"gender"})
        new = replace(old, suppress=old.suppress | asked, expires=expires or old.expires)
        if replacing and photos != old.photos:
            step, replaced = next(self.steps), (old.replaced | old.photos) - photos
            new = replace(new, photos=photos, replaced_at=step, replaced=replaced)
            self.replaced_at |= dict.fromkeys(new.people, step)
        elif not old.photos:
            new = replace(new, photos=photos)
        elif min(photos)[0] == old.face:
            if old.replaced_at and not (again or replacing):
                known = old.replaced or photos & old.photos
                photos = photos - old.replaced if known else frozenset()
            new = replace(new, photos=old.photos | photos, replaced=old.replaced - photos)
        self.put(name, new, old if name in self.records else None)

    def tighten(self, name, suppress):
        if old := self.records.get(name):
            self.put(name, replace(old, suppress=old.suppress | suppress), old)

    def rename(self, old, new):
        if old not in self.records or new in self.records:
            return
        self.put(new, self.records.pop(old))
        self.leave(old, self.records[new].people)

    def merge(self, keep, other):
        first, second = self.records.get(keep), self.records.get(other)
        if not (first and second) or first is second or first.face != second.face:
            return
        merged = Record(
            first.people + second.people,
            first.photos | second.photos,
            first.suppress | second.suppress,
            min(first.expires, second.expires),
            max(first.replaced_at, second.replaced_at),
            first.replaced | second.replaced,
        )
        del self.records[other]
        self.put(keep, merged)
        self.leave(other, second.people)

    def forget(self, name):
        if name in self.records:
            people = self.records.pop(name).people
        else:
            people = [p for p in self.waiting.get(name, ()) if p not in self.forgotten]
            self.waiting[name] = [p for p in self.waiting.get(name, ()) if p not in people]
        self.forgotten |= set(people)
        self.retired_names |= {name} if people else set()

    def restore(self, backup, gallery_is_lost):
        """`backup` is a copy of `records`."""
        before, self.records = self.records, {}
        spare = {} if gallery_is_lost else dict(before)
        for fate in ("replaced", "current", "forgotten"):
            for name, record in backup.items():
                if fate != self.fate(record):
                    continue
                if fate == "current":
                    self.bring_back(name, record)
                    continue
                # The gallery's own record of them may stay.
                for own in [n for p in record.people for n in spare if p in spare[n].people]:
                    self.bring_back(name if fate == "replaced" else own, spare[own])

        homes = {p: name for name, record in before.items() for p in record.people}
        for name, people in self.waiting.items():
            homes |= dict.fromkeys(people, name)
        new_homes = {p: name for name, record in self.records.items() for p in record.people}
        for name, record in backup.items():
            if not self.forgotten & set(record.people):
                new_homes = dict.fromkeys(record.people, name) | new_homes
        for person, name in homes.items():
            if new_homes.get(person, name) != name:
                self.leave(name, [person])
        self.waiting = {}
        for person, name in (homes | new_homes).items():
            if person not in self.listed():
                self.waiting.setdefault(name, []).append(person)

    def leave(self, name, people):
        self.retired_names.add(name)
        self.left |= {(name, person) for person in people}

    def bring_back(self, name, record):
        if name not in self.records and not self.listed() & set(record.people):
            self.records[name] = self.up_to_date(record)

    def reenrol(self, manifest):
        """`manifest` has the photos that a folder holds under each name."""
        names = {person: name for name, own in self.records.items() for person in own.people}
        following = []
        for name, old in self.moved.items():
            new, sources = self.as_moved(old), [names[p] for p in old.people if p in names]
            source = name if name in sources else next(iter(sources), None)
            listed = self.records[source].people if source else ()
            if merged := tuple(person for person in listed if person not in old.people):
                replaced_at = max(old.replaced_at, self.records[source].replaced_at)
                new = replace(new, people=old.people + merged, replaced_at=replaced_at)
            target = source if any((name, person) in self.left for person in listed) else name
            if self.fate(old) == "current":
                following.append((target != name, new != old, target, new))
        kept = {}
        for place in sorted(range(len(following)), key=lambda place: following[place][:2]):
            name, record = following[place][2:]
            if all(n != name and not set(r.people) & set(record.people) for n, r in kept.values()):
                kept[place] = name, record
        self.moved = dict(kept[place] for place in sorted(kept))

        there = {person: name for name, own in self.moved.items() for person in own.people}
        for name, record in self.records.items():
            own = self.moved.get(name)
            if own and not set(record.people) & there.keys():  # a namesake, who may be them
                self.moved[name] = replace(own, suppress=own.suppress | record.suppress)
                self.moved_suppress |= dict.fromkeys(own.people, self.moved[name].suppress)
        for name in manifest:
            record, own = self.records.get(name), self.moved.get(name)
            if not record or not (photos := manifest[name] & record.photos):
                continue
            place = next((there[person] for person in record.people if person in there), None)
            if place == name:
                earlier = own.photos if own.face == record.face else frozenset()
                self.moved[name] = replace(own, photos=earlier | photos)
            elif not place and not own:
                self.moved[name] = self.as_moved(replace(record, photos=photos))

    def as_moved(self, record):
        stricter = (self.moved_suppress.get(person, ()) for person in record.people)
        return self.up_to_date(replace(record, suppress=record.suppress.union(*stricter)))

    def is_suspect(self, name):
        """Whether photos under this name may be replaced ones, or someone else's."""
        return self.records[name].replaced_at or name in self.retired_names

    def fate(self, record):
        if self.forgotten & set(record.people):
            return "forgotten"
        latest = max(self.replaced_at.get(person, 0) for person in record.people)
        return "replaced" if latest > record.replaced_at else "current"

    def up_to_date(self, record):
        profiles, expiries = zip(*(self.terms[person] for person in record.people), strict=True)
        return replace(record, suppress=record.suppress.union(*profiles), expires=min(expiries))

    def listed(self):
        return {person for record in self.records.values() for person in record.people}

    def put(self, name, record, old=None):
        self.records[name] = record
        self.merged |= set(record.people) if len(record.people) > 1 else set()
        if not old or (old.suppress, old.expires, old.replaced_at) != (
            record.suppress,
            record.expires,
            record.replaced_at,
        ):
            self.terms |= dict.fromkeys(record.people, (record.suppress, record.expires))

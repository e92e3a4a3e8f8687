"""Any history leaves a gallery as the plain model has it, on both stores, sealed or not.

For a long run: ASPECD_FR_TEST_STEPS=100000 pytest -n 0 -s tests/test_gallery_history.py
"""

import os
import random
import shutil
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from gallery_model import NEVER, Model
from gallery_support import empty
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import ROOT

import aspecd_fr
from aspecd_fr import Entry, Gallery, InputError
from aspecd_fr.faces.engine import Analysis, Face
from aspecd_fr.faces.photos import Picture
from aspecd_fr.search.codes import Coder

STEPS = int(os.environ.get("ASPECD_FR_TEST_STEPS", "0"))
START, DAY = date(2030, 6, 15), 24 * 3600
FACES = np.random.default_rng(3).standard_normal((4, 48), np.float32)

NAMES, PROFILES = "abcd", [{"gender"}, {"glasses"}]
EXPIRIES = [None, None, NEVER, *(START + timedelta(days) for days in (-1, 0, 2))]

name = st.sampled_from(NAMES)
photos = st.tuples(st.integers(0, 3), st.sets(st.integers(0, 2), min_size=1, max_size=2))
profile, expiry = st.sampled_from(PROFILES), st.sampled_from(EXPIRIES)
rows = st.tuples(photos, st.none() | profile, expiry)


def pairs(face_and_numbers):
    face, numbers = face_and_numbers
    return {(face, number) for number in numbers}


def entries(manifest):
    return [
        Entry(name, bytes(photo), suppress, None, "never" if expires == NEVER else expires)
        for name, (own, suppress, expires) in manifest.items()
        for photo in sorted(own)
    ]


def analyse(_gallery, jobs):
    """Stands in for the face models, so that a step takes milliseconds."""
    for job in jobs:
        digest = job.digest(Picture(job.photo))
        template = FACES[job.photo[0]] + 0.05 * np.roll(FACES[0], 1 + job.photo[1])
        yield Analysis([] if digest in job.known else [Face((), None, template)], digest=digest)


@pytest.fixture
def toy_modules(tmp_path, monkeypatch):
    with Gallery(shutil.copyfile(ROOT / "tests/data/format-1.sqlite", tmp_path / "toy")) as toy:
        modules = replace(toy.modules, leaks=False, default=("gender",))
    coder = Coder.for_axes(modules.axes)
    monkeypatch.setattr(Coder, "for_axes", lambda _: coder)
    monkeypatch.setattr(Gallery, "_analyse", analyse)
    return modules


def shown(gallery):
    return {p.person: (set(p.suppress), p.expires or NEVER, p.photos) for p in gallery.people()}


def recognised(gallery):
    matches = gallery.search_templates(FACES)
    return [{match.person, *match.rivals} - {None} for match in matches]


def assert_holds(gallery, records, merged):
    listed = shown(gallery)
    for name, record in records.items():
        # After a merge is undone, each half may also keep what the other has asked for since.
        if name in listed and merged & set(record.people) and listed[name][0] > record.suppress:
            listed[name] = record.suppress, *listed[name][1:]
    assert listed == {n: (r.suppress, r.expires, len(r.photos)) for n, r in records.items()}
    current = {n: r.face for n, r in records.items() if r.expires >= date.today()}
    assert recognised(gallery) == [{n for n in current if current[n] == f} for f in range(4)]


def test_against_the_model(new_place, tmp_path, toy_modules, monkeypatch):
    places, clock, taken = (new_place(), new_place()), [0.0], Counter()
    monkeypatch.setattr(time, "time", lambda: clock[0])

    class Site(RuleBasedStateMachine):
        @initialize(sealed=st.booleans(), manifest=st.dictionaries(name, rows, min_size=2))
        def start(self, sealed, manifest):
            clock[0] = time.mktime(START.timetuple()) + DAY / 2
            self.folder, self.model, self.backups = Path(mkdtemp(dir=tmp_path)), Model(), []
            self.options = {"key": tmp_path / "key" if sealed else None, "modules": toy_modules}
            self.gallery, self.moved = (Gallery(empty(p), **self.options) for p in places)
            self.run_manifest(manifest, False)
            self.back_up(False)

        def teardown(self):
            with suppress(AttributeError):
                self.gallery.close()
                self.moved.close()
                shutil.rmtree(self.folder)

        @rule(name=name, row=rows, replacing=st.booleans())
        def enrol_one(self, name, row, replacing):
            self.run_manifest({name: row}, replacing, again=True)

        @rule(manifest=st.dictionaries(name, rows), replacing=st.sampled_from([False] * 3 + [True]))
        def run_manifest(self, manifest, replacing, again=False):
            manifest = {name: (pairs(own), *terms) for name, (own, *terms) in manifest.items()}
            self.gallery.enroll_many(entries(manifest), replace=replacing, again=again)
            for name, row in manifest.items():
                self.model.enrol(name, *row, replacing, again)

        @rule(name=name, suppress=profile)
        def tighten(self, name, suppress):
            self.gallery.tighten(name, suppress)
            self.model.tighten(name, suppress)

        @rule(old=name, new=name)
        def rename(self, old, new):
            with suppress(InputError):
                self.gallery.rename(old, new)
            self.model.rename(old, new)

        @precondition(lambda self: len(self.twins()) > 0)
        @rule(which=st.integers(0, 11))
        def merge(self, which):
            keep, other = self.twins()[which % len(self.twins())]
            self.gallery.merge(keep, other)
            self.model.merge(keep, other)

        def twins(self):
            faces = {name: record.face for name, record in self.model.records.items()}
            return [(a, b) for a in faces for b in faces if a != b and faces[a] == faces[b]]

        @rule(name=name)
        def forget(self, name):
            self.gallery.forget(name)
            self.model.forget(name)

        @rule(seconds=st.sampled_from([1, -3600, DAY, -DAY, 2 * DAY]), erase=st.booleans())
        def let_time_pass(self, seconds, erase):
            """Between two of these the clock stands still, and it may be put back."""
            clock[0] += seconds
            if erase:
                self.gallery.forget_expired()
                for name, record in list(self.model.records.items()):
                    if record.expires < date.today():
                        self.model.forget(name)

        @rule(without_key=st.booleans())
        def back_up(self, without_key):
            path = Path(mkdtemp(dir=self.folder), "backup")
            if without_key:
                with Gallery(places[0]) as locked:
                    assert locked.copy_to(path) == len(self.model.records)
            else:
                assert self.gallery.copy_to(path) == len(self.model.records)
            names = [about.person for about in self.gallery.people()]
            self.backups.append((path, {name: self.model.records[name] for name in names}))

        @rule(which=st.integers(0, 99))
        def restore(self, which):
            path, records = self.backups[which % len(self.backups)]
            assert not self.gallery.restore(path).doubts
            self.model.restore(records, gallery_is_lost=False)

        @rule(which=st.integers(0, 99))
        def lose_the_gallery_and_restore(self, which):
            path, records = self.backups[which % len(self.backups)]
            self.gallery.export_erasures(self.folder / "erasures")
            # A list knows the people whom something has happened to, and cannot know the others.
            uids = {about.person: about.uid for about in self.gallery.people()}
            text = str(self.gallery.erasures())
            before = self.model.listed()
            self.gallery.close()
            result = aspecd_fr.restore(
                path, empty(places[0]), self.folder / "erasures", key=self.options["key"]
            )
            assert not result.doubts
            self.gallery = Gallery(places[0], **self.options)
            self.model.records = {n: r for n, r in self.model.records.items() if uids[n] in text}
            self.model.restore(records, gallery_is_lost=True)
            # Nor can it tell what became of those others: test_gallery_cases.py has such doubts.
            unknown = (
                before - self.model.listed() - {p for w in self.model.waiting.values() for p in w}
            )
            self.backups = [
                (path, records)
                for path, records in self.backups
                if not unknown & {person for own in records.values() for person in own.people}
            ]
            if unknown:
                self.moved.close()
                self.moved = Gallery(empty(places[1]), **self.options)
                self.model.moved, self.model.moved_suppress = {}, {}

        @rule(extra=st.dictionaries(name, photos), absent=st.sets(name, max_size=2))
        def reenrol(self, extra, absent):
            """From the people's own photos, and from others that a folder may still have."""
            records = self.model.records
            manifest = {n: r.photos | r.replaced for n, r in records.items() if n not in absent}
            for name, own in extra.items():
                if name not in records or self.model.is_suspect(name):
                    manifest[name] = manifest.get(name, frozenset()) | pairs(own)
            rows = {name: (own, None, None) for name, own in manifest.items()}
            self.moved.reenroll(self.gallery, entries(rows))
            self.model.reenrol(manifest)
            assert_holds(self.moved, self.model.moved, self.model.merged)

        @rule(day=st.integers(0, 10**6))
        def have_a_busy_day(self, day):
            """Hypothesis favours few rules and small values, and the hard cases need many."""
            generator = random.Random(day)
            pick, coin = generator.choice, lambda: generator.random() < 0.3

            def photos():
                return pick(range(3)), set(generator.sample(range(3), pick([1, 2])))

            def row():
                return photos(), pick([None, *PROFILES]), pick(EXPIRIES)

            steps = [
                lambda: self.enrol_one(pick(NAMES), row(), coin()),
                lambda: self.run_manifest({n: row() for n in NAMES if not coin()}, False),
                lambda: self.tighten(pick(NAMES), pick(PROFILES)),
                lambda: self.rename(pick(NAMES), pick(NAMES)),
                lambda: self.twins() and self.merge(pick(range(12))),
                lambda: self.forget(pick(NAMES)),
                lambda: self.back_up(coin()),
                lambda: (self.lose_the_gallery_and_restore if coin() else self.restore)(
                    pick(range(99))
                ),
                lambda: self.reenrol({pick(NAMES): photos()}, {pick(NAMES)} if coin() else set()),
            ]
            for step in generator.choices(steps, [3, 2, 1, 2, 2, 1, 1, 2, 1], k=12):
                step()
                self.agrees()

        @invariant()
        def agrees(self):
            taken["steps"] += 1
            assert_holds(self.gallery, self.model.records, self.model.merged)

    # An example has about 60 steps. Shrinking one that fails would take many minutes.
    seed(os.environ.get("ASPECD_FR_TEST_SEED", "0"))(Site)
    examples = {"max_examples": STEPS // 55 or 6, "phases": [Phase.generate]}
    run_state_machine_as_test(Site, settings=settings(stateful_step_count=50, **examples))
    print(taken["steps"], "steps")

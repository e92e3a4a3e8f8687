"""Every face that is large enough to match is found, whatever else is in the photo."""

import multiprocessing
import os
import sys
import threading
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aspecd_fr.batching import shrinking_batches
from aspecd_fr.faces import scan
from aspecd_fr.faces.engine import Job, load_engine
from aspecd_fr.templates import unit


def analyse(photo, **options):
    return next(load_engine().analyse([Job(photo, **options)]))


@pytest.fixture(scope="module")
def cast(people):
    """Six portraits, with their faces' widths and templates."""
    photos = [cv2.imread(str(path)) for path in sorted(people.glob("*/a.jpg"))]
    faces = [analyse(photo).faces[0] for photo in photos]
    templates = unit(np.stack([face.template for face in faces]))
    return photos, [face.box[2] - face.box[0] for face in faces], templates


def scene_of(cast, size, places):
    """`places` has the left, top and face width of each portrait, which go round the cast."""
    photos, widths, _ = cast
    scene = np.full((size[1], size[0], 3), 110, np.uint8)
    for number, (left, top, width) in enumerate(places):
        scale = width / widths[number % 6]
        part = cv2.resize(
            photos[number % 6], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        scene[top : top + part.shape[0], left : left + part.shape[1]] = part
    return scene


def who(cast, analysis):
    usable = [face.template for face in analysis.faces if not face.flaw]
    return (unit(np.stack(usable)) @ cast[2].T).argmax(axis=1).tolist()


CROWD = [(60 + 160 * n, 100 + 55 * n, 24 + n) for n in range(24)]


@pytest.mark.parametrize("turns", [0, 1, 2])
def test_a_near_face_hides_no_distant_ones(cast, turns):
    scene = scene_of(cast, (4000, 3000), [*CROWD, (100, 1500, 600)])
    found = who(cast, analyse(np.rot90(scene, turns), every_face=True))
    assert found == [0, 1, 2, 3, 0, *(n % 6 for n in range(4, 24))]


@pytest.mark.parametrize("turns", [0, 1, 2])
def test_a_crowd_of_distant_faces_is_found_any_way_up(cast, turns):
    scene = np.rot90(scene_of(cast, (4000, 1600), CROWD), turns)
    assert who(cast, analyse(scene, every_face=True)) == [n % 6 for n in range(24)]
    assert analyse(scene).code == "ambiguous"


def test_a_panorama(cast):
    places = [(200 + 3600 * n, 20, 30 + 20 * n) for n in range(12)]
    scene = scene_of(cast, (41_000, 700), places)
    assert who(cast, analyse(scene, every_face=True)) == [n % 6 for n in range(12)]
    assert who(cast, analyse(scene, face=12)) == [5]


@pytest.mark.parametrize("width", [24, 60, 150, 190, 260, 420])
def test_a_face_on_the_seam_of_two_tiles_is_found_once(cast, width):
    cast = [own[1:] for own in cast]  # the first is in profile, and at 24 pixels hard to see at all
    for offset in (-100, 0, 100):
        scene = scene_of(cast, (2400, 1000), [(1200 + offset - round(0.85 * width), 20, width)])
        found = analyse(scene, every_face=True)
        assert len(found.faces) == 1 and who(cast, found) == [0]


@given(st.integers(1, 200_000), st.sampled_from([128, 320, 1088]))
def test_tiles_cover_a_side_and_overlap_little(length, most):
    cuts = list(scan._tile_spans(length, most))
    assert (cuts[0].start, cuts[-1].stop) == (0, length)
    assert all(cut.stop - cut.start <= most for cut in cuts)
    assert all(a.stop - b.start >= min(96, most // 2) - 1 for a, b in pairwise(cuts))
    assert sum(cut.stop - cut.start for cut in cuts) <= 2 * length


@given(st.integers(0, 300), st.integers(1, 16))
def test_batches_keep_the_order_and_give_each_worker_a_share_of_the_last_photos(count, workers):
    parts = list(shrinking_batches(range(count), 8, workers))
    assert [item for part in parts for item in part] == list(range(count))
    assert all(0 < len(part) <= 8 for part in parts)
    assert all(len(part) == 1 for part in parts[::-1][: workers - 1])


def test_one_photo_does_not_wait_behind_others_and_no_call_adds_threads(portrait, group_photo):
    from aspecd_fr.faces import engine

    list(load_engine().analyse([Job(portrait)] * 40))
    pool, release = engine._pool(os.getpid()), threading.Event()
    busy = [pool.submit(release.wait, 60) for _ in range(engine.inference_threads())]
    threads = threading.active_count()
    try:
        large = cv2.resize(cv2.imread(str(group_photo)), None, fx=2, fy=2)
        assert len(analyse(large, every_face=True).faces) == 6
        assert not any(future.done() for future in busy)
    finally:
        release.set()
    list(load_engine().analyse([Job(portrait)] * 8))
    assert threading.active_count() <= threads


def _count_faces(photo):
    return [len(found.faces) for found in load_engine().analyse([Job(photo, every_face=True)] * 4)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_process_has_a_working_engine(group_photo):
    assert _count_faces(group_photo) == [6] * 4
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_count_faces, [group_photo]).get(60) == [6] * 4

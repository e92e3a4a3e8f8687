"""Who came to the door, and when? Usage: attendance.py GALLERY SOURCE

SOURCE is a camera's number, such as 0, a stream's URL, such as rtsp://..., or a video file.
Enrol first, each person with their own consent: aspecd-fr enroll GALLERY --manifest staff.csv
"""

import sys
import time
from pathlib import Path

import cv2

import aspecd_fr

SIGHTINGS = 2  # every frame is another chance of a false match, so one is not enough
AWAY = 10  # seconds out of sight, after which a person arrives anew
INTERVAL = 0.2  # seconds between the frames that are searched


def frames(source):
    """A frame now and then, with its time: in a file, the file's own; otherwise the clock's."""
    is_file = "://" not in source and Path(source).is_file()
    video = cv2.VideoCapture(int(source) if source.isdecimal() and not is_file else source)
    if not video.isOpened():
        sys.exit("cannot open the camera, stream or video")  # a URL may hold a password
    start, due = time.monotonic(), 0
    while video.grab():
        seconds = video.get(cv2.CAP_PROP_POS_MSEC) / 1000 if is_file else time.monotonic() - start
        if seconds >= due:
            yield seconds, video.retrieve()[1]
            # A camera's frames pile up during a search. The wait lets `grab` catch up with them.
            due = (seconds - 1e-6 if is_file else time.monotonic() - start) + INTERVAL


visits = {}  # for each person: when they were last seen, and how often in this visit
with aspecd_fr.Gallery(sys.argv[1], create=False) as gallery:
    for seconds, frame in frames(sys.argv[2]):
        named = (match.person for match in gallery.search(frame, top=1) if match.person)
        for person in dict.fromkeys(named):
            last, sightings = visits.get(person, (seconds, 0))
            sightings = 1 if seconds - last > AWAY else sightings + 1
            visits[person] = seconds, sightings
            if sightings == SIGHTINGS:
                print(f"{seconds:6.1f} s  {person}", flush=True)

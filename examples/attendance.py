"""Who passed the door? Usage: attendance.py GALLERY VIDEO

Enrol first, each person with their own consent: aspecd-fr enroll GALLERY --manifest staff.csv
"""

import sys

import cv2

import aspecd_fr

SIGHTINGS = 2  # every frame is another chance of a false match, so one is not enough


def frames(path, a_second=5):
    video = cv2.VideoCapture(path)
    if not video.isOpened():
        sys.exit(f"cannot read {path}")
    step, number = max(1, round(video.get(cv2.CAP_PROP_FPS) / a_second)), 0
    while video.grab():
        if number % step == 0:
            yield video.get(cv2.CAP_PROP_POS_MSEC) / 1000, video.retrieve()[1]
        number += 1


seen = {}
with aspecd_fr.Gallery(sys.argv[1], create=False) as gallery:
    for seconds, frame in frames(sys.argv[2]):
        for match in gallery.search(frame, top=1):
            if match.person:
                seen[match.person] = seen.get(match.person, 0) + 1
                if seen[match.person] == SIGHTINGS:
                    print(f"{seconds:6.1f} s  {match.person}")

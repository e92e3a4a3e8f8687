import http.server
import runpy
import sys
import threading

import cv2
import pytest
from support import ROOT, cli, process


def test_each_arrival_is_logged_once_and_a_return_too(tmp_path, people):
    cli("enroll", tmp_path / "g", people)
    faces = {n: cv2.resize(cv2.imread(str(people / f"p{n}/a.jpg")), (176, 208)) for n in "012"}
    # A frame a second: p0 looks away for a moment, leaves and returns; p2 is only ever glimpsed.
    script = "000..00" + "2" + "11" + "." * 10 + "2" + "00"
    video = cv2.VideoWriter(
        str(tmp_path / "door.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 1, (176, 208)
    )
    for who in script:
        video.write(faces.get(who, 0 * faces["0"]))
    video.release()
    ran = process(
        sys.executable, ROOT / "examples/attendance.py", tmp_path / "g", tmp_path / "door.avi"
    )
    assert ran.out.split() == ["1.0", "s", "p0", "9.0", "s", "p1", "22.0", "s", "p0"], ran.err


def test_a_live_stream_and_a_cameras_number(tmp_path, people, monkeypatch):
    cli("enroll", tmp_path / "g", people / "p3/a.jpg", "--person", "p3")
    photo, opened, capture = (people / "p3/b.jpg").read_bytes(), [], cv2.VideoCapture

    class Stream(http.server.BaseHTTPRequestHandler):
        """Sends frames until the app has named somebody."""

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for _ in range(2000):
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + photo + b"\r\n")
                if named.wait(0.01):
                    break

    def run(source):
        monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "g"), source])
        said = {"print": lambda line, **_: (lines.append(line), named.set())}
        runpy.run_path(str(ROOT / "examples/attendance.py"), said)

    named, lines = threading.Event(), []
    with http.server.HTTPServer(("127.0.0.1", 0), Stream) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        run(f"http://127.0.0.1:{server.server_port}/video")
    assert [line.split()[2] for line in lines] == ["p3"]

    monkeypatch.setattr(cv2, "VideoCapture", lambda source: opened.append(source) or capture())
    with pytest.raises(SystemExit, match="cannot open"):
        run("0")
    assert opened == [0]

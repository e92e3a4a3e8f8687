"""`serve`, as a real process on loopback."""

import asyncio
import base64
import contextlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import COMMAND, cli, process
from urllib3 import encode_multipart_formdata

from aspecd_fr import Gallery

pytest.importorskip("fastapi")
gate = pytest.importorskip("aspecd_fr.service.gate")

FULL, SEARCH = "full-token", "search-token"
LOCAL_PAGE = "http://localhost:3000"
TOKENS = {"ASPECD_FR_TOKEN": FULL, "ASPECD_FR_SEARCH_TOKEN": SEARCH}


@dataclass
class Service:
    process: subprocess.Popen
    url: str
    token: str
    gallery: str

    def __call__(self, method, path, token=None, headers=None, **options):
        token = self.token if token is None else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            return session.request(method, self.url + path, headers=headers, timeout=60, **options)

    def post(self, path, photo, token=None, **fields):
        return self("POST", path, token, files={"photo": photo.read_bytes()}, data=fields)

    def begin(self, path, length):
        """A connection on which all but the body has been sent."""
        link = socket.create_connection(("127.0.0.1", int(self.url.rsplit(":")[-1])), timeout=30)
        head = f"Host: x\r\nAuthorization: Bearer {self.token}\r\nContent-Length: {length}"
        link.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        return link

    def stop(self, how=signal.SIGTERM):
        """Returns all that it has written since it was ready."""
        self.process.send_signal(how)
        return "".join(self.process.communicate(timeout=60))


@contextlib.contextmanager
def served(gallery, *words, env=TOKENS):
    words = [*COMMAND, "serve", gallery, "--port", "0", "--json", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=os.environ | env, **pipes) as run:
        try:
            ready = json.loads(run.stdout.readline() or pytest.fail(run.stderr.read()))
            yield Service(run, ready["url"], ready["token"] or FULL, gallery)
        finally:
            run.kill()


@pytest.fixture(scope="module")
def service(people, tmp_path_factory):
    gallery = tmp_path_factory.mktemp("service") / "g"
    with Gallery(gallery) as own:
        for name in ("p0", "p1", "p2"):
            own.enroll(name, people / name / "a.jpg")
    with served(gallery, "--cors", "HTTPS://Kiosk.example:443/", "--cors", LOCAL_PAGE) as running:
        yield running
        assert running.stop() == ""  # whatever the tests sent, nothing was logged


def refusal(reply):
    assert set(reply.json()) == {"code", "message"}
    return reply.status_code, reply.json()["code"]


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_replies_are_the_commands_lines(service, people, group_photo):
    def plain(line):
        return line | {name: None for name in ("photo", "first", "second") if name in line}

    gallery, first, second = service.gallery, people / "p0/a.jpg", people / "p0/b.jpg"
    found = service("POST", "/search?top=2", data=group_photo.read_bytes()).json()
    assert found == list(map(plain, cli("search", gallery, group_photo, "--top=2", "--json").lines))
    assert [face["person"] for face in found] == ["p0", "p1", "p2", None, None, None]
    files = {"second": second.read_bytes(), "first": first.read_bytes()}
    pair = service("POST", "/verify?suppress=age", files=files).json()
    (line,) = cli("verify", first, second, "--suppress=age", "--json").lines
    assert plain(pair) == pytest.approx(plain(line), abs=2e-3) and pair["match"]
    for person in ("p0", "p1"):
        claim = service.post(f"/people/{person}/verify", second).json()
        (line,) = cli("verify", second, "--gallery", gallery, "--person", person, "--json").lines
        assert plain(claim) == plain(line) and claim["match"] == (person == "p0")
    page = service("GET", "/people?limit=2").json()
    rest = service("GET", f"/people?start={page['next']}").json()
    assert page["people"] + rest["people"] == cli("list", gallery, "--json").lines
    assert rest["next"] is None


@pytest.mark.parametrize("name", ["HR/2031/photos", "Åsa 李 مريم", "a?b#c%2F+d", "/x/verify/"])
def test_the_life_of_a_record(service, people, name):
    path, other = f"/people/{quote(name, safe='')}", f"/people/{quote(name)}2"
    (enrolled,) = service.post(f"{path}/photos", people / "p3/a.jpg", suppress="gender").json()
    assert (enrolled["person"], enrolled["status"]) == (name, "enrolled")
    assert refusal(service.post(f"{path}/photos", people / "p4/a.jpg")) == (422, "not_them")
    assert service.post(f"{path}/photos?replace=true", people / "p4/a.jpg").ok
    assert service.post(f"{path}/verify", people / "p4/b.jpg").json()["match"]
    before = service("GET", path).json()
    for change, why in (
        ({"person": "p0", "suppress": "age"}, (409, "already_enrolled")),
        ({"person": "free", "suppress": "hair"}, (422, "unknown_attribute")),
    ):
        assert refusal(service("PATCH", path, json=change)) == why
    assert service("GET", path).json() == before
    after = service("PATCH", path, json={"person": f"{name}2", "suppress": ["age"]}).json()
    assert set(after["suppress"]) == {*before["suppress"], "age"} and after["uid"] == before["uid"]
    assert service.post("/search", people / "p4/b.jpg").json()[0]["person"] == f"{name}2"
    receipt = service("DELETE", other).json()
    assert set(receipt) == {"person", "status", "gallery", "erased", "receipt"}
    assert refusal(service("DELETE", other)) == (404, "not_enrolled")
    assert service.post("/search", people / "p4/b.jpg").json()[0]["person"] is None


def test_several_photos_and_attributes_add_up(service, people):
    photos = {"a.jpg": (people / "p5/a.jpg").read_bytes(), "notes.txt": b"words"}
    files, fields = [("photo", item) for item in photos.items()], {"suppress": ["age", "gender"]}
    lines = service("POST", "/people/p5/photos?expires=2001-01-01", files=files, data=fields).json()
    assert [(line["photo"], line["code"]) for line in lines] == [
        ("a.jpg", None),
        ("notes.txt", "not_a_photo"),
    ]
    assert service("GET", "/people/p5").json()["suppress"] == ["age", "gender"]
    assert refusal(service.post("/people/p5/verify", people / "p5/b.jpg")) == (403, "expired")
    assert service("DELETE", "/people/p5").ok


def test_every_route_but_two_needs_a_token_and_the_second_only_matches(service, people):
    described = service("GET", "/openapi.json", "").json()
    assert service("GET", "/health", "").json() == {"status": "ok"}
    routes = [
        (m.upper(), p) for p, own in described["paths"].items() for m in own if p != "/health"
    ]
    assert len(routes) == 8
    for method, template in routes:
        path = template.replace("{id}", "p0")
        for token in ("", "wrong", FULL[:-1], "é"):
            assert refusal(service(method, path, token)) == (401, "bad_token")
        matches = path.endswith(("/search", "/verify"))
        assert refusal(service(method, path, SEARCH))[1] == ("no_photo" if matches else "forbidden")
    assert refusal(service("GET", "/docs")) == (404, "not_found")
    (known,) = service.post("/search", people / "p0/b.jpg", SEARCH, top=1000).json()
    (stranger,) = service.post("/search", people / "p4/b.jpg", SEARCH, top=1000).json()
    assert [each["person"] for each in known["candidates"]] == ["p0"]
    assert stranger["candidates"] == []
    assert refusal(service.post("/search?fmr=0.1", people / "p4/b.jpg", SEARCH))[0] == 403


def test_a_door_is_told_of_a_look_alike(service, people):
    assert service.post("/people/twin/photos", people / "p0/b.jpg").ok
    for token in (FULL, SEARCH):
        (face,) = service.post("/search", people / "p0/a.jpg", token).json()
        assert (face["person"], face["rivals"]) == ("p0", ["twin"])
    assert "rivals" in service("GET", "/openapi.json").text
    assert service("DELETE", "/people/twin").ok


def test_each_failure_has_its_code(service, people):
    path = people / "p0/a.jpg"
    photo, blank = {"data": path.read_bytes()}, encoded(np.zeros((99, 99, 3), np.uint8))
    broken = {"headers": {"Content-Type": "multipart/form-data; boundary=b"}, "data": b"words"}
    for route, options, status, code in [
        ("POST /search", {"data": blank}, 422, "no_face"),
        ("POST /search", {"data": b"words"}, 422, "not_a_photo"),
        ("POST /search", {"data": str(path)}, 422, "not_a_photo"),
        ("POST /search", {"files": {"photo": (None, str(path))}}, 422, "no_photo"),
        ("POST /search", {"files": {"file": blank}}, 422, "no_photo"),
        ("POST /search", {"files": [("photo", blank)] * 2}, 422, "no_photo"),
        ("POST /search", broken, 400, "bad_request"),
        ("POST /search?top=0", photo, 422, "bad_input"),
        ("POST /search?top=1&top=2", photo, 422, "bad_input"),
        ("POST /search?fmr=nan", photo, 422, "bad_input"),
        ("POST /verify", {"files": {"first": photo["data"], "second": blank}}, 422, "no_face"),
        ("POST /people/p0/verify", {"data": blank}, 422, "no_face"),
        ("POST /people/nobody/verify", photo, 404, "not_enrolled"),
        ("POST /people/new/photos", {"data": b"words"}, 422, "not_a_photo"),
        ("POST /people/new/photos?supress=age", photo, 422, "bad_input"),
        ("POST /people/new/photos?suppress=none", photo, 422, "bad_input"),
        ("POST /people/new/photos?expires=1/2/31", photo, 422, "bad_date"),
        ("POST /people/Jos%E9/photos", photo, 422, "bad_input"),
        ("POST /people//photos", photo, 422, "bad_input"),
        ("PATCH /people/p0", {"data": "{"}, 422, "bad_input"),
        ("PATCH /people/p0", {"json": {}}, 422, "bad_input"),
        ("PATCH /people/nobody", {"json": {"suppress": "age"}}, 404, "not_enrolled"),
        ("GET /people?limit=0", {}, 422, "bad_input"),
        ("GET /search", {}, 405, "method_not_allowed"),
    ]:
        assert refusal(service(*route.split(), **options)) == (status, code), route
    assert len(service("GET", "/people").json()["people"]) == 3


def as_base64(path):
    return base64.b64encode(path.read_bytes()).decode()


def test_every_route_refuses_what_it_does_not_know_and_changes_nothing(service, people):
    before, photo = service("GET", "/people").json(), as_base64(people / "p0/b.jpg")
    valid = {"/verify": {"first": photo, "second": photo}, "PATCH": {"suppress": "age"}}
    valid["POST"] = {"photo": photo}
    paths = service("GET", "/openapi.json").json()["paths"] | {"/openapi.json": ["get"]}
    for method, template in ((m.upper(), path) for path, own in paths.items() for m in own):
        path, body = template.replace("{id}", "p0"), valid.get(template) or valid.get(method)
        for query in ("?dry_run=true", "?dry_run=", "?dry_run"):
            reply = service(method, path + query, json=body)
            assert refusal(reply) == (422, "bad_input") and "'dry_run'" in reply.text
        for options in (
            {"json": (body or {}) | {"dry_run": None}},
            {"data": "dry_run=true"},
            {"files": {"dry_run": (None, "true")}},
            {"files": {"dry_run": b"true"}},
        ):
            assert refusal(service(method, path, **options))[0] == 422, (method, path)
    reply = service("PATCH", "/people/p0?suppress=age", json={"person": "p0"})
    assert refusal(reply) == (422, "bad_input") and "JSON body" in reply.text
    assert service("GET", "/people").json() == before


def test_a_body_that_is_cut_short_enrols_nobody(service, people):
    photo = people / "p3/a.jpg"
    form, kind = encode_multipart_formdata({"photo": ("a", photo.read_bytes()), "suppress": "age"})
    for lost in range(3, 130, 3):
        reply = service("POST", "/people/n/photos", None, {"Content-Type": kind}, data=form[:-lost])
        assert refusal(reply) == (400, "bad_request")
    body = json.dumps({"photo": as_base64(photo), "suppress": "age"})
    for lost in (1, 5, 30):
        assert refusal(service("POST", "/people/n/photos", data=body[:-lost])) == (422, "bad_input")
    assert refusal(service("GET", "/people/n")) == (404, "not_enrolled")
    assert service("POST", "/people/n/photos", None, {"Content-Type": kind}, data=form[:-2]).ok
    assert service("GET", "/people/n").json()["suppress"] == ["age"]
    assert service("DELETE", "/people/n").ok


def test_photos_in_json_give_the_same_replies(service, people):
    content = (people / "p0/b.jpg").read_bytes()
    expected = service("POST", "/search?top=2", data=content).json()
    text = base64.b64encode(content).decode()
    for photo in (
        text,
        f"data:image/jpeg;base64,{text}",
        base64.encodebytes(content).decode(),
        base64.urlsafe_b64encode(content).decode().rstrip("="),
    ):
        assert service("POST", "/search", json={"photo": photo, "top": 2}).json() == expected
    assert service("POST", "/people/p0/verify", json={"photo": text, "face": None}).json()["match"]
    pair = {"second": as_base64(people / "p1/a.jpg"), "first": text, "suppress": ["age"]}
    assert service("POST", "/verify", json=pair).json()["match"] is False
    photos = json.dumps([as_base64(photo) for photo in (people / "p3").iterdir()])
    body = f'{{"photo": {photos}, "suppress": "age", "suppress": ["gender"], "replace": true}}'
    assert len(service("POST", "/people/n/photos?suppress=ethnicity", data=body).json()) == 2
    assert service("GET", "/people/n").json()["suppress"] == ["age", "ethnicity", "gender"]
    assert service("DELETE", "/people/n").ok
    for body, why in (
        ({"photo": str(people / "p0/a.jpg")}, (422, "not_a_photo")),
        ({"photo": "é"}, (422, "not_a_photo")),
        ({"photo": 7}, (422, "not_a_photo")),
        ({"photo": [text, text]}, (422, "no_photo")),
        ({"image": text}, (422, "no_photo")),
        ({"photo": text, "top": [2]}, (422, "bad_input")),
        ({"photo": [[]] * 10_000}, (413, "too_large")),
    ):
        reply = service("POST", "/search", json=body)
        assert refusal(reply) == why and len(reply.text) < 300


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)


@settings(max_examples=100)
@given(body=st.dictionaries(st.sampled_from(["photo", "suppress", "face", "expires"]), JSON_VALUES))
def test_malformed_json_is_the_clients_error(service, body):
    reply = service("POST", "/people/n/photos", data=json.dumps({"photo": "AAAA"} | body))
    assert refusal(reply)[0] == 422


def preflight(service, origin):
    asked = {"Origin": origin, "Access-Control-Request-Method": "DELETE"}
    asked["Access-Control-Request-Headers"] = "authorization,content-type"
    return service("OPTIONS", "/people/p0", "", asked)


def test_only_the_named_origins_may_call_from_a_browser(service):
    for origin in ("https://kiosk.example", LOCAL_PAGE):
        allowed = preflight(service, origin)
        refused = service("GET", "/people", "wrong", {"Origin": origin})
        assert (allowed.status_code, refused.status_code) == (200, 401)
        for reply in (allowed, refused):
            assert reply.headers["Access-Control-Allow-Origin"] == origin
    assert "Access-Control-Allow-Origin" not in preflight(service, "http://localhost:3001").headers


PIECES = b"--b", b"--", b"\r\n", b'Content-Disposition: form-data; name="photo"', b"; filename=a"


@settings(max_examples=100)
@given(pieces=st.lists(st.sampled_from(PIECES) | st.binary(max_size=5)), begun=st.booleans())
def test_a_malformed_form_is_the_clients_error(service, pieces, begun):
    body = (b"--b\r\n" + PIECES[3]) * begun + b"".join(pieces)
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert refusal(service("POST", "/search", headers=headers, data=body))[0] in (400, 422)


def test_limits_refuse_before_the_body_has_come(service):
    with service.begin("/search", gate.MAX_BODY + 1) as link:
        assert link.recv(12) == b"HTTP/1.1 413"
    unannounced = (bytes(1 << 20) for _ in range((gate.MAX_BODY >> 20) + 1))
    assert refusal(service("POST", "/search", data=unannounced)) == (413, "too_large")
    with contextlib.ExitStack() as links:
        for _ in range(gate.MAX_REQUESTS - 1):
            links.enter_context(service.begin("/search", 9))
        assert service("GET", "/people").ok  # slow clients hold nobody up
        links.enter_context(service.begin("/search", 9))
        until(lambda: not service("GET", "/people").ok)
        assert refusal(service("GET", "/people")) == (503, "overloaded")
        assert service("GET", "/health").ok
    until(lambda: service("GET", "/people").ok)


def through_the_gate(app, receive):
    from aspecd_fr.service.tokens import Tokens

    async def send(message):
        sent.append(message)

    sent, headers = [], [(b"authorization", b"Bearer t")]
    scope = {"type": "http", "path": "/search", "raw_path": b"/search", "headers": headers}
    asyncio.run(gate.Gate(app, Tokens("t", "", False))(scope, receive, send))
    return sent[0]["status"], json.loads(sent[1]["body"])["code"]


def test_uploads_are_limited_in_time_and_in_sum(monkeypatch):
    async def reader(_, receive, __):
        await receive()

    monkeypatch.setattr(gate, "SECONDS_TO_UPLOAD", 0.05)
    monkeypatch.setattr(gate, "MAX_HELD", 3)
    assert through_the_gate(reader, lambda: asyncio.sleep(60)) == (408, "too_slow")
    four_bytes = {"body": b"1234"}
    assert through_the_gate(reader, lambda: asyncio.sleep(0, four_bytes)) == (503, "overloaded")


def test_a_crash_is_logged_without_its_message(capsys):
    async def crash(*_):
        raise KeyError("Ada Byron")

    assert through_the_gate(crash, None) == (500, "internal")
    log = capsys.readouterr().err
    assert "KeyError at" in log and "Byron" not in log


def test_a_large_upload_is_never_written(service, portrait):
    def bytes_written():
        with open(f"/proc/{service.process.pid}/io") as counts:  # noqa: PTH123
            return int(counts.read().split("wchar:")[1].split()[0])

    if not os.access(f"/proc/{service.process.pid}/io", os.R_OK):
        pytest.skip("needs Linux's counts of what a process writes")
    large = encoded(np.asarray(Image.open(portrait).resize((1280, 1200))), "BMP")
    before = bytes_written()
    assert service("POST", "/search", files={"photo": large}).json()[0]["box"]
    assert bytes_written() - before < 100_000 < len(large) / 40


def test_clients_at_once_each_get_their_own_answer(service, people, group_photo):
    def search(request):
        reply = service("POST", f"/search?top={request[1]}", data=request[0])
        if not reply.ok:
            return refusal(reply)
        return [(face["person"], len(face["candidates"])) for face in reply.json()]

    photos = [(people / name / "b.jpg").read_bytes() for name in ("p0", "p1", "p2", "p3")]
    asked = [*zip(photos, (1, 2, 2, 2), strict=True), (b"words", 2)] * 8
    expected = [[("p0", 1)], [("p1", 2)], [("p2", 2)], [(None, 2)], (422, "not_a_photo")] * 8
    asked.insert(20, (group_photo.read_bytes(), 2))
    expected.insert(20, [(name, 2) for name in ("p0", "p1", "p2", None, None, None)])
    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(search, asked)) == expected


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl(service, people):
    def curl(path, *words):
        token = "--noproxy", "*", "-H", f"Authorization: Bearer {FULL}"
        return json.loads(process("curl", "-sS", *token, *words, service.url + path).out)

    first, second = people / "p3/a.jpg", people / "p3/b.jpg"
    assert curl("/people/a%20b/photos", "-F", f"photo=@{first}", "-F", "suppress=age")[0]["photo"]
    assert curl("/search", "--data-binary", f"@{second}")[0]["person"] == "a b"
    assert curl("/verify", "-F", f"first=@{first}", "-F", f"second=@{second}")["match"]
    assert curl("/people/a%20b", "-X", "PATCH", "-d", '{"person": "c"}')["suppress"] == ["age"]
    assert curl("/people/c", "-X", "DELETE")["status"] == "forgotten"


def test_it_follows_other_processes_and_a_kill_loses_nothing(place, people):
    def named(photo):
        return service.post("/search", people / photo).json()[0]["person"]

    with served(place, env={"ASPECD_FR_TOKEN": ""}) as service:
        assert service.url.startswith("http://127.0.0.1:") and len(service.token) > 40
        assert "Access-Control-Allow-Origin" not in preflight(service, LOCAL_PAGE).headers
        assert named("p0/b.jpg") is None
        cli("enroll", place, people / "p0/a.jpg", "--person", "Ada")
        assert named("p0/b.jpg") == "Ada"
        cli("forget", place, "Ada")
        assert named("p0/b.jpg") is None
        assert service.post("/people/Grace/photos", people / "p1/a.jpg").ok
        assert "Grace" not in service.stop(signal.SIGKILL)
    assert [line["person"] for line in cli("list", place, "--json").lines] == ["Grace"]


def test_a_sealed_gallery_needs_its_key_and_a_stop_finishes_the_work_in_hand(tmp_path, people):
    gallery, key, photo = tmp_path / "g", tmp_path / "key", (people / "p0/a.jpg").read_bytes()
    cli("keygen", tmp_path / "wrong")
    with served(gallery, "--key", key, "--privacy", "strong") as service:
        assert service("POST", "/verify", files={"first": photo, "second": photo}).json()["match"]
        assert service.post("/people/Hopper/photos", people / "p1/a.jpg").ok
        assert service("PATCH", "/people/Hopper", json={"person": "Lamarr", "suppress": "age"}).ok
        assert service.post("/search", people / "p1/b.jpg").json()[0]["person"] == "Lamarr"
        assert service.post("/people/Lamarr/verify", people / "p1/b.jpg").json()["match"]
        assert service("GET", "/people").json()["people"][0]["person"] == "Lamarr"
        assert not any(b"Lamarr" in file.read_bytes() for file in tmp_path.iterdir())
        assert service("DELETE", "/people/Lamarr").json()["receipt"]
        with service.begin("/people/Ada/photos", len(photo)) as link:
            assert service("GET", "/health").ok
            service.process.terminate()
            time.sleep(0.5)
            link.sendall(photo)
            assert link.recv(12) == b"HTTP/1.1 200"
        assert service.process.wait(60) == 0
    with Gallery(gallery, key=key) as own:
        assert "Ada" in own and own.info()["sealed"] and own.info()["privacy"] == "strong"
    for words in ((), ("--key", tmp_path / "wrong")):
        process(*COMMAND, "serve", gallery, "--port", 0, *words, timeout=60).refused("key")


def test_a_failed_start_leaves_no_gallery(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("serve", tmp_path / "g", "--port", taken.getsockname()[1]).refused("cannot listen")
    for origin in ("kiosk.example", "https://kiosk.example/app", "https://*.example"):
        cli("serve", tmp_path / "g", "--port", 0, "--cors", origin).refused("not an origin")
    cli("serve", tmp_path / "g", "--port", 70000).refused("65535")
    cli("serve", tmp_path / "g", "--port", 0, "--pack", tmp_path / "absent").refused("absent")
    for variable in TOKENS:
        monkeypatch.setenv(variable, "same")
    cli("serve", tmp_path / "g", "--port", 0).refused("must differ")
    assert not (tmp_path / "g").exists()

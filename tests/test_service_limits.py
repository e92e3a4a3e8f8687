"""The parts of the service that share out time and memory, in this process."""

import asyncio
import io
import socket
import threading
import time

import pytest
from PIL import Image

from aspecd_fr import Gallery, InputError

uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("fastapi")

from aspecd_fr.service import connections, pixel_budget  # noqa: E402
from aspecd_fr.service.backend import Backend  # noqa: E402
from aspecd_fr.service.bodies import Upload  # noqa: E402
from aspecd_fr.service.search_queue import SearchQueue  # noqa: E402


def png(side):
    file = io.BytesIO()
    Image.new("1", (side, side)).save(file, "PNG")
    return Upload(None, file.getvalue())


@pytest.fixture
def backend(tmp_path):
    with Gallery(tmp_path / "g") as gallery:
        yield (own := Backend(gallery, None, "auto"))
        own.close()


def test_large_photos_take_turns_and_small_ones_pass_them(backend, monkeypatch):
    large, small, events = png(11_000), png(100), []

    def work(name, seconds=0.1):
        events.append(f"{name} starts")
        time.sleep(seconds)
        events.append(f"{name} ends")
        if name == "search":
            raise MemoryError  # a failure gives its pixels back too

    async def requests():
        await asyncio.gather(
            backend.search(large, 5, None),
            backend.write(lambda: work("enrol"), [large, large]),
            backend.read(lambda: work("verify"), [large]),
            backend.read(lambda: work("small", 0), [small]),
            return_exceptions=True,
        )

    monkeypatch.setattr(backend.gallery, "search", lambda *_, **__: work("search"))
    asyncio.run(requests())
    assert [event for event in events if "small" not in event] == [
        f"{name} {what}" for name in ("search", "enrol", "verify") for what in ("starts", "ends")
    ]
    assert events.index("small ends") < events.index("verify starts")
    with pytest.raises(InputError, match="limit of 400 megapixels"):
        asyncio.run(pixel_budget.count_pixels([large] * 4))


def test_waiting_searches_go_together_and_fail_alone():
    batches, started, go = [], threading.Event(), threading.Event()

    def search_batch(photos, top, _fmr):
        batches.append("".join(photos))
        started.set()
        go.wait(30)
        if "!" in photos:
            raise KeyError
        return [(photo, top) for photo in photos]

    queue = SearchQueue(search_batch, 1)
    results = [queue.submit("a", 5, None)]
    started.wait(30)
    asked = [("b", 5), ("c", 1), ("d", 5), ("!", 1), ("e", 5)]
    results += [queue.submit(photo, top, None) for photo, top in asked]
    go.set()
    assert isinstance(results.pop(4).exception(30), KeyError)
    assert [each.result(30) for each in results] == [("a", 5), *asked[:3], ("e", 5)]
    assert batches == ["a", "bde", "c!", "c", "!"]
    queue.close()


def test_unfinished_headers_are_cut_off_but_slow_work_is_not(monkeypatch):
    async def slow_app(_scope, _receive, send):
        await asyncio.sleep(0.6)
        await send({"type": "http.response.start", "status": 204, "headers": []})
        await send({"type": "http.response.body"})

    async def reply_to(sent):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(sent)
        reply = await asyncio.wait_for(reader.read(), 20)  # until the server closes
        writer.close()
        return reply[:12]

    async def clients():
        serving = asyncio.create_task(server.serve([listener]))
        begun = b"GET / HTTP/1.1\r\nHost: x\r\n"
        replies = await asyncio.gather(*map(reply_to, (b"", begun, begun + b"\r\n" + begun)))
        server.should_exit = True
        await serving
        return replies

    monkeypatch.setattr(connections, "SECONDS_FOR_HEADERS", 0.4)
    settings = {"lifespan": "off", "log_config": None, "timeout_keep_alive": 60}
    server = uvicorn.Server(uvicorn.Config(slow_app, http=connections.TimedProtocol, **settings))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert asyncio.run(clients()) == [b"", b"", b"HTTP/1.1 204"]

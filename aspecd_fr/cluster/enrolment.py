"""Bulk enrolment on Ray. Workers embed the photos, and the caller protects and balances them.

Raw templates travel sealed to a key that only the caller holds, in memory, for this one run. So
nothing that Ray stores or spills to disk can be read.
"""

import logging
import os
import socket
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil
from nacl.public import PrivateKey, PublicKey, SealedBox

from aspecd_fr.errors import AspecdError, InputError
from aspecd_fr.faces.engine import load_engine_of
from aspecd_fr.files import StrPath, path_of
from aspecd_fr.gallery.applications import Application, Preparer, Sample, prepare_photos
from aspecd_fr.gallery.results import Entry
from aspecd_fr.packs import Recogniser
from aspecd_fr.protection.module_set import ModuleSet

_PHOTOS_A_TASK, _TASKS_AN_ACTOR = (16, 128), 2
_HEAD_PORT, _CLIENT_PORT = 6379, 10001

Sealed = tuple[Sample, bytes]  # a sample without its template, and that template


class Embedder:
    def __init__(
        self, recogniser: Recogniser, pack: StrPath | None, device: str, salt: bytes, public: bytes
    ) -> None:
        self._models, self._salt, self._public = (recogniser, pack, device), salt, public

    def embed(self, applications: list[Application]) -> list[Sealed]:
        engine = load_engine_of(*self._models, "the gallery is")
        box = SealedBox(PublicKey(self._public))
        workers = None if engine.runtime == "cuda" else 1
        return [
            (
                replace(s, template=None),
                b"" if s.template is None else box.encrypt(s.template.tobytes()),
            )
            for batch in prepare_photos(applications, engine, self._salt, workers)
            for application in batch
            for s in application.samples
        ]


def on_ray(address: str, pack: StrPath | None = None, device: str = "auto") -> Preparer:
    """For `Gallery.enroll_many(entries, prepare=...)`. Every node needs the pack and the photos."""
    ray = _connect(address)
    folder = Path(pack).resolve() if pack and Path(pack).exists() else pack

    def prepare(
        applications: Iterable[Application], modules: ModuleSet, salt: bytes
    ) -> Iterator[list[Application]]:
        shares = _gpus_of_actors(ray.cluster_resources(), device, address)
        tasks, secret = list(_tasks(list(applications), len(shares)))[::-1], PrivateKey.generate()
        remote = ray.remote(max_restarts=3, max_task_retries=3)(Embedder)
        actors = [
            remote.options(num_cpus=1, num_gpus=gpus).remote(
                modules.recogniser,
                folder,
                device if gpus else "cpu",
                salt,
                bytes(secret.public_key),
            )
            for gpus in shares[: len(tasks)]
        ]
        # An actor's first tasks are empty, so no photo waits for a core that another job holds.
        running: dict[Any, tuple[Any, list[Application]]] = {
            actor.embed.remote([]): (actor, []) for actor in actors * _TASKS_AN_ACTOR
        }
        try:
            while tasks or any(task for _, task in running.values()):
                (done,), _ = ray.wait(list(running))
                (actor, task), sealed = running.pop(done), ray.get(done)
                if tasks:
                    following = tasks.pop()
                    running[actor.embed.remote(list(map(_sendable, following)))] = actor, following
                yield list(_opened(task, iter(sealed), SealedBox(secret)))
        except ray.exceptions.RayError as error:
            problem = str(error).strip().splitlines()[-1]
            raise AspecdError(f"a Ray worker failed: {problem}", "worker_failed") from error
        finally:
            for actor in actors:
                ray.kill(actor)

    return prepare


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # else it prints held-back lines at exit
    import ray

    if ray.is_initialized():
        return ray
    is_client, cure = address.startswith("ray://"), ""
    if ":" in address:  # Ray itself would retry for minutes before either failure
        host = _reach(address, _CLIENT_PORT if is_client else _HEAD_PORT)
        if not is_client:
            cure = f"; from outside it, use the address ray://{host}:{_CLIENT_PORT}"
            if not _runs_a_node():
                problem = f"this machine is not a node of the Ray cluster at {address}{cure}"
                raise AspecdError(problem, "no_cluster")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        problem = f"cannot join the Ray cluster at {address} ({error}){cure}"
        raise AspecdError(problem, "no_cluster") from None
    return ray


def _reach(address: str, usual_port: int) -> str:
    """The address's host, if something listens there."""
    try:
        place = urlsplit(f"//{address.split('//')[-1]}")
        socket.create_connection((place.hostname, place.port or usual_port), timeout=5).close()
    except (OSError, ValueError) as error:
        problem = f"cannot reach a Ray cluster at {address}: {error}"
        raise AspecdError(problem, "no_cluster") from None
    return place.netloc.removesuffix(f":{place.port}")


def _runs_a_node() -> bool:
    return any("raylet" in (each.info["name"] or "") for each in psutil.process_iter(["name"]))


def _gpus_of_actors(resources: dict[str, float], device: str, address: str) -> list[int]:
    """Ray does not hide GPUs from an actor that asks for none, so those are told to use the CPU."""
    cores = int(resources.get("CPU", 0))
    gpus = 0 if device == "cpu" else min(int(resources.get("GPU", 0)), cores)
    if not (actors := [1] * gpus + [0] * (cores - gpus) * (device != "cuda")):
        lacking = "GPU" if cores else "CPU"
        raise AspecdError(f"the Ray cluster at {address} has no {lacking}", "no_cluster")
    return actors


def _tasks(applications: list[Application], actors: int) -> Iterator[list[Application]]:
    """Several an actor, so that all of them end at about the same time."""
    total = sum(len(application.entries) for application in applications)
    size = np.clip(total // (8 * actors), *_PHOTOS_A_TASK)
    task, photos = [], 0
    for application in applications:
        task.append(application)
        if (photos := photos + len(application.entries)) >= size:
            yield task
            task, photos = [], 0
    if task:
        yield task


def _sendable(application: Application) -> Application:
    """A worker needs no name and no consent."""
    entries = []
    for entry in application.entries:
        if (path := path_of(entry.photo)) is None:
            raise InputError("on Ray, photos are paths that the workers can read")
        entries.append(Entry("", Path(path).absolute(), face=entry.face))
    return Application("", (), (), application.known, entries)


def _opened(task: list[Application], sealed: Iterator[Sealed], box: Any) -> Iterator[Application]:
    for application in task:
        samples = []
        for entry, (sample, template) in zip(application.entries, sealed, strict=False):
            raw = np.frombuffer(box.decrypt(template), np.float32) if template else None
            samples.append(replace(sample, photo=path_of(entry.photo), template=raw))
        yield replace(application, samples=samples, entries=(), known=())

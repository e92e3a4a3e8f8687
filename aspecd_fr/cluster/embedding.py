"""Bulk enrolment on Ray. Workers embed the photos, and the caller protects and balances them.

Raw templates travel sealed to a key that only the caller holds, in memory, for this one run. So
nothing that Ray stores or spills to disk can be read.
"""

import itertools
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

from aspecd_fr.batching import batches
from aspecd_fr.errors import AspecdError, InputError
from aspecd_fr.faces.engine import Analysis, Face, Job, load_engine_of
from aspecd_fr.files import StrPath, path_of
from aspecd_fr.gallery.requests import Analyse
from aspecd_fr.packs import Recogniser
from aspecd_fr.protection.module_set import ModuleSet

_PHOTOS_A_TASK, _TASKS_AN_ACTOR = (16, 128), 2
_HEAD_PORT, _CLIENT_PORT = 6379, 10001


Sealed = tuple[Analysis, bytes]  # an analysis without its face, and that face's raw template


class Embedder:
    def __init__(
        self, recogniser: Recogniser, pack: StrPath | None, device: str, public: bytes
    ) -> None:
        self._models, self._public = (recogniser, pack, device), public

    def embed(self, jobs: list[Job]) -> list[Sealed]:
        engine = load_engine_of(*self._models, "the gallery is")
        box = SealedBox(PublicKey(self._public))
        return [
            (
                replace(own, faces=[]),
                box.encrypt(own.faces[0].template.tobytes()) if own.faces else b"",
            )
            for own in engine.analyse(jobs, None if engine.runtime == "cuda" else 1)
        ]


def on_ray(
    address: str, modules: ModuleSet, pack: StrPath | None = None, device: str = "auto"
) -> Analyse:
    """Embed photos on a Ray cluster. Every node needs the pack, and the photos at the same paths.

    Args:
        address: `ray://HEAD:10001`; or, from a node of the cluster, `HEAD:6379` or `auto`.
        modules: The gallery's `modules`, which say what recogniser to run.
        pack: The InsightFace pack, by name or folder.
        device: `auto` uses the cluster's GPUs and CPUs, `cuda` only its GPUs, and `cpu` no GPU.

    Returns:
        What to pass to `Gallery.enroll_many` as `analyse`.

    Raises:
        AspecdError: The cluster cannot be reached.
    """
    ray = _connect(address)
    folder = Path(pack).resolve() if pack and Path(pack).exists() else pack

    def analyse(jobs: Iterable[Job]) -> Iterator[Analysis]:
        shares = _gpus_of_actors(ray.cluster_resources(), device, address)
        photos, secret = list(map(_sendable, jobs)), PrivateKey.generate()
        # Several tasks an actor, so that all of them end at about the same time.
        size = int(np.clip(len(photos) // (8 * len(shares)), *_PHOTOS_A_TASK))
        tasks = list(batches(photos, size))
        remote = ray.remote(max_restarts=3, max_task_retries=3)(Embedder)
        actors = [
            remote.options(num_cpus=1, num_gpus=gpus).remote(
                modules.recogniser, folder, device if gpus else "cpu", bytes(secret.public_key)
            )
            for gpus in shares[: len(tasks)]
        ]
        try:
            for results in _in_order(ray, actors, tasks):
                yield from (_opened(result, SealedBox(secret)) for result in results)
        except ray.exceptions.RayError as error:
            problem = str(error).strip().splitlines()[-1]
            raise AspecdError(f"a Ray worker failed: {problem}", "worker_failed") from error
        finally:
            for actor in actors:
                ray.kill(actor)

    return analyse


def _in_order(ray: Any, actors: list[Any], tasks: list[list[Job]]) -> Iterator[list[Sealed]]:
    """Each task's results. An actor is given the next task whenever it has finished one."""
    # An actor's first tasks are empty, so no photo waits for a core that another job holds.
    running = {actor.embed.remote([]): (actor, -1) for actor in actors * _TASKS_AN_ACTOR}
    waiting, finished = enumerate(tasks), {}
    for wanted in range(len(tasks)):
        while wanted not in finished:
            (result,), _ = ray.wait(list(running))
            actor, number = running.pop(result)
            finished[number] = ray.get(result)
            for following, task in itertools.islice(waiting, 1):
                running[actor.embed.remote(task)] = actor, following
        yield finished.pop(wanted)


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


def _sendable(job: Job) -> Job:
    if (path := path_of(job.photo)) is None:
        raise InputError("on Ray, photos are paths that the workers can read")
    return replace(job, photo=Path(path).absolute())


def _opened(result: Sealed, box: Any) -> Analysis:
    analysis, template = result
    faces = [Face((), None, np.frombuffer(box.decrypt(template), np.float32))] if template else []
    return replace(analysis, faces=faces)

"""A real cluster of two nodes, on loopback. One of them claims to have a GPU."""

import json
import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import COMMAND, cli, names, process, serving, write_csv

from aspecd_fr import Gallery, Protector
from aspecd_fr.errors import AspecdError
from aspecd_fr.faces.engine import Job, load_engine

pytest.importorskip("ray")

import psutil

from aspecd_fr.cluster import embedding

PIPELINE = """
import json, sys, ray
from aspecd_fr.cluster import ProtectPhotos
ray.init(sys.argv[1], log_to_driver=False)

class Stage(ProtectPhotos):
    def __call__(self, batch):
        return super().__call__(batch) | {"device": [self.device] * len(batch["photo"])}

dataset = ray.data.from_items([{"photo": sys.argv[2], "suppress": "age"}])
(row,) = dataset.map_batches(Stage, compute=ray.data.ActorPoolStrategy(size=1)).take_all()
with_gpu = ray.remote(num_gpus=1)(Stage).remote()
devices = row["device"], *ray.get(with_gpu.__call__.remote({"photo": [b"x"]}))["device"]
print(json.dumps({"template": row["template"].tolist(), "devices": devices}))
"""


@pytest.fixture(scope="module")
def cluster():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray on loopback
        # Ray's client proxy forks, and gRPC's fork handlers now and then kill the child.
        patch.setenv("GRPC_ENABLE_FORK_SUPPORT", "0")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        # Even with no dashboard and no statistics, this process asks clouds' metadata services.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "object_store_memory": 200 << 20, "node_ip_address": "127.0.0.1"}
        head = {"include_dashboard": False, "ray_client_server_port": port}
        cluster = Cluster(True, head_node_args=node | head)
        cluster.add_node(**node, num_gpus=1)
        cluster.client_address = f"ray://127.0.0.1:{port}"
        yield cluster
        cluster.shutdown()


def workers():
    """Of this test's own cluster only."""
    own = psutil.Process().children(recursive=True)
    alive = (child for child in own if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in alive if " ".join(child.cmdline()).startswith("ray::Embedder")]


def compared(first, second, key=None):
    """The second gallery's records, and the cosine of each with its twin in the first."""
    with Gallery(first, key=key) as here, Gallery(second, key=key) as there:
        assert len(here) == len(there) > 0
        records = [(here.export(one.person), there.export(one.person)) for one in here.people()]
    for ours, theirs in records:
        assert all(ours[field] == theirs[field] for field in ("suppress", "photos", "batch"))
    cosines = [np.dot(ours["template"], theirs["template"]) for ours, theirs in records]
    return [theirs for _, theirs in records], cosines


def test_a_machine_that_is_no_node_is_told_the_cure(tmp_path, portrait, monkeypatch):
    this_process = [psutil.Process()]
    this_process[0].info = {"name": this_process[0].name()}
    monkeypatch.setattr(psutil, "process_iter", lambda _: this_process)
    with serving(None) as url:
        head = url.removeprefix("http://")
        ran = cli("enroll", tmp_path / "g", portrait, "--ray", head)
    ran.refused("not a node", "ray://127.0.0.1:10001")
    for closed in (head, f"ray://{head}", "127.0.0.1:port"):
        cli("enroll", tmp_path / "g", portrait, "--ray", closed).refused("cannot reach")
    assert not (tmp_path / "g").exists()


def test_equals_local_enrolment_though_a_worker_is_killed(cluster, people, tmp_path):
    # People are stored as they come, so the first line shows that work is under way.
    rows = [
        (name, people / f"p{number % 6}" / photo, ("", "age")[number % 2])
        for photo in ("a.jpg", "b.jpg")
        for number, name in enumerate(names(64))
    ]
    rows = [*rows, ("p1", tmp_path / "missing.jpg", "age")]
    manifest = write_csv(tmp_path / "m.csv", ["person", "photo", "suppress"], rows)
    options = "--manifest", manifest, "--json"
    local = cli("enroll", tmp_path / "local", *options)
    words = [*COMMAND, "enroll", tmp_path / "ray", *options, "--ray", cluster.address]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as run:
        lines = [run.stdout.readline()]
        busy = workers()
        for worker in busy:
            worker.kill()
        lines += run.stdout.readlines()
    assert busy and run.returncode == local.code == 3
    # Whom a person resembles depends on who was stored first.
    spread, alone = (
        sorted(str(line | {"resembles": None}) for line in own)
        for own in (map(json.loads, lines), local.lines)
    )
    assert spread == alone
    assert min(compared(tmp_path / "local", tmp_path / "ray")[1]) > 0.999


def test_a_client_seals_and_balances_a_large_run(cluster, shared, tmp_path):
    folders = sorted((shared / "lfw" / "photos").iterdir())[:115]
    rows = [(folder.name, min(folder.iterdir()).resolve()) for folder in folders]
    options = "--manifest", write_csv(tmp_path / "m.csv", ["person", "photo"], rows)
    options += "--key", tmp_path / "key"
    local = cli("enroll", tmp_path / "local", *options)
    ran = process(*COMMAND, "enroll", tmp_path / "ray", *options, "--ray", cluster.client_address)
    assert ran.code == local.code, ran.err
    records, cosines = compared(tmp_path / "local", tmp_path / "ray", tmp_path / "key")
    assert 0.85 < np.median(cosines) < 0.999  # each balancing draws its own noise
    assert min(record["batch"] for record in records) >= 100


def test_a_client_hears_why_a_worker_failed(cluster, portrait, tmp_path, pack):
    Gallery(tmp_path / "g").close()
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack" / "w600k_mbf.onnx").symlink_to(pack / "w600k_mbf.onnx")
    options = "--pack", tmp_path / "pack", "--ray", cluster.client_address
    process(*COMMAND, "enroll", tmp_path / "g", portrait, *options).refused("worker", "detector")


def test_the_stage_fits_a_pipeline_and_uses_only_a_gpu_that_it_is_given(cluster, portrait):
    ran = process(sys.executable, "-c", PIPELINE, cluster.address, portrait)
    assert ran.code == 0, ran.err
    result = json.loads(ran.out.splitlines()[-1])
    (analysis,) = load_engine().analyse([Job(portrait)])
    assert result["template"] @ Protector("age")(analysis.faces[0].template) > 0.999
    assert result["devices"] == ["cpu", "auto"]


def test_what_leaves_a_worker_is_read_only_with_the_key_of_the_run(portrait):
    from nacl.exceptions import CryptoError
    from nacl.public import PrivateKey, SealedBox

    secret, recogniser = PrivateKey.generate(), Protector().modules.recogniser
    sent = [embedding._sendable(Job(portrait, key=b"salt"))]
    (sealed,) = embedding.Embedder(recogniser, None, "cpu", bytes(secret.public_key)).embed(sent)
    opened = embedding._opened(sealed, SealedBox(secret))
    (analysis,) = load_engine().analyse([Job(portrait)])
    raw = opened.faces[0].template
    assert np.allclose(raw, analysis.faces[0].template, atol=1e-3)
    travelled = pickle.dumps((sent, sealed))
    assert not any(pair.tobytes() in travelled for pair in raw.reshape(-1, 2))
    with pytest.raises(CryptoError):
        embedding._opened(sealed, SealedBox(PrivateKey.generate()))


@pytest.mark.parametrize(
    ("device", "gpus"), [("auto", [1, 1, 0]), ("cuda", [1, 1]), ("cpu", [0, 0, 0])]
)
def test_a_gpu_has_one_actor(device, gpus):
    assert embedding._gpus_of_actors({"CPU": 3.0, "GPU": 2.0}, device, "head") == gpus


def test_cuda_needs_a_cluster_with_a_gpu():
    with pytest.raises(AspecdError, match="has no GPU"):
        embedding._gpus_of_actors({"CPU": 3.0}, "cuda", "head")


def test_the_stage_is_a_plain_callable_that_gives_protected_templates(portrait):
    from aspecd_fr.cluster import ProtectPhotos

    batch = ProtectPhotos()({"photo": [portrait, b"x"], "suppress": ["gender", ""]})
    assert set(batch) == {"photo", "suppress", "template", "reason"}
    (analysis,) = load_engine().analyse([Job(portrait)])
    assert batch["template"][0] @ Protector("gender")(analysis.faces[0].template) > 0.999
    assert batch["reason"][1] and not batch["template"][1].any()


@pytest.mark.parametrize("blank", [np.nan, np.float32("nan"), None, "", " "])
def test_the_stage_takes_a_blank_cell_however_it_was_read(portrait, blank):
    from aspecd_fr.cluster import ProtectPhotos

    columns = {"photo": [portrait] * 2, "face": [blank, 1.0], "suppress": [blank, blank]}
    first, second = ProtectPhotos()(columns)["template"]
    (analysis,) = load_engine().analyse([Job(portrait)])
    assert first @ Protector()(analysis.faces[0].template) > 0.999 and first @ second > 0.9

"""PostgreSQL beside a gallery file, and Ray beside local enrolment.

Usage: servers.py postgres EMPTY_DATABASE_URL RAW.npy L.csv [PEOPLE]
       servers.py ray FOLDER_OF_PHOTOS
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import COMMAND, Crowd, run, seconds
from search import fill, firsts, one_by_one

from aspecd_fr import Gallery
from aspecd_fr.readers.tables import write_table


def postgres(url, templates, labels, people=1_000_000):
    crowd = Crowd(templates, labels)
    with (
        tempfile.TemporaryDirectory() as work,
        Gallery(Path(work, "g")) as file,
        Gallery(url) as server,
    ):
        galleries = {"file": file, "PostgreSQL": server}
        truths = fill(list(galleries.values()), crowd, int(people))
        searches = {name: (partial(firsts, own), 1) for name, own in galleries.items()}
        for name, (search, _) in searches.items():
            print(f"{name}, the first search: {seconds(partial(search, crowd.probes[0])):.2f} s")
        for kind, probes in (("enrolled", crowd.probes), ("strangers", crowd.strangers)):
            results = one_by_one(searches, probes)
            for name, (ms, found) in results.items():
                ratio, recall = ms / results["file"][0], np.mean(found == truths[kind])
                print(f"{name}, {kind}: {ms:.2f} ms, {ratio:.2f} x the file; recall {recall:.3f}")
        for name, own in galleries.items():
            print(f"{name}, forget one: {1000 * seconds(partial(own.forget, '5')):.0f} ms")


def ray(folder):
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with no dashboard and no statistics, this process asks clouds' metadata services.
    Node.start_api_server = lambda *_, **__: None
    photos = sorted(Path(folder).resolve().rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as work:
        manifest = Path(work, "m.csv")
        write_table(
            manifest,
            ["person", "photo"],
            ((str(n), str(photos[n % len(photos)])) for n in range(10_000)),
        )
        local = seconds(
            lambda: run(*COMMAND, "enroll", Path(work, "local"), "--manifest", manifest)
        )
        node = {"num_cpus": os.cpu_count() // 2, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        words = (
            *COMMAND,
            "enroll",
            Path(work, "ray"),
            "--manifest",
            manifest,
            "--ray",
            cluster.address,
        )
        spread = seconds(lambda: run(*words))
        cluster.shutdown()
    print(
        f"local {1e4 / local:.0f} photos/s; Ray {1e4 / spread:.0f}, which is {local / spread:.0%}"
    )


if __name__ == "__main__":
    {"postgres": postgres, "ray": ray}[sys.argv[1]](*sys.argv[2:])

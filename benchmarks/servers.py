"""PostgreSQL beside pgvector on raw templates, and Ray beside local enrolment.

Usage: servers.py postgres EMPTY_DATABASE_URL RAW.npy L.csv [PEOPLE]
       servers.py ray FOLDER_OF_PHOTOS
"""

import os
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import COMMAND, Crowd, run, seconds
from search import PART, each

from aspecd_fr import Gallery, Protector
from aspecd_fr.tables import write_table


def postgres(url, templates, labels, people=1_000_000):
    import psycopg

    crowd, parts, taken = Crowd(templates, labels), int(people) // PART, 0
    probes, scores = crowd.probes[:100], {"raw": [], "protected": []}
    with Gallery(url) as gallery, psycopg.connect(url, autocommit=True) as peer:
        peer.execute("CREATE UNLOGGED TABLE raw (id int, template vector(512) STORAGE PLAIN)")
        for number in range(parts):
            rows, ids = crowd.part(number, PART), range(number * PART, (number + 1) * PART)
            protected = Protector()(rows)
            taken += seconds(
                lambda a=protected, ids=ids: gallery.enroll_templates(map(str, ids), a)
            )
            scores["raw"].append(probes @ rows.T)
            scores["protected"].append(np.asarray(Protector()(probes) @ protected.T))
            with peer.cursor().copy("COPY raw FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(["int4", "bytea"])
                for own, row in zip(ids, rows.astype(">f4"), strict=True):
                    copy.write_row((own, struct.pack(">HH", 512, 0) + row.tobytes()))
        truth = {name: np.hstack(own).argmax(axis=1) for name, own in scores.items()}
        size = (
            "SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('aspecd_fr.people')"
        )
        gigabytes = peer.execute(size).fetchone()[0] / 10**9
        print(f"stored and indexed in {taken:.0f} s; {gigabytes:.1f} GB")

        def ours(probe):
            return int(gallery.search_templates(probe)[0].candidates[0].person)

        each(ours, crowd.strangers[:2])
        mean, median, found = each(ours, probes)
        recall = np.mean(found == truth["protected"])
        print(f"ours: mean {mean:.0f} ms, median {median:.0f} ms, recall {recall:.2f}")
        print(f"ours, strangers: mean {each(ours, crowd.strangers[:10])[0]:.0f} ms")
        print(f"forget one: {seconds(lambda: gallery.forget('5')):.1f} s", flush=True)
        peer.execute("SET maintenance_work_mem = '2GB'; SET enable_seqscan = off; SET jit = off")
        lists = parts * 100  # as pgvector's manual advises
        peer.execute(f"CREATE INDEX ON raw USING ivfflat (template vector_ip_ops) WITH ({lists=})")
        query = "SELECT id FROM raw ORDER BY template <#> %s::text::vector LIMIT 5"
        for share in (0.1, 0.3, 0.6, 1):
            peer.execute(f"SET ivfflat.probes = {round(share * lists)}")
            own, _, found = each(
                lambda p: peer.execute(query, [str(p.tolist())]).fetchone()[0], probes
            )
            recall = np.mean(found == truth["raw"])
            print(f"pgvector, {share:.0%} of lists: {own:.0f} ms, {own / mean:.1f} x our time")
            print(f"its recall: {recall:.2f}", flush=True)
            if recall >= 0.99:
                break


def ray(folder):
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    from ray.cluster_utils import Cluster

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

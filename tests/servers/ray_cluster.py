"""Two Ray nodes on this machine, and a bench through them. Run it in a network namespace."""

import sys
import threading

import ray
from paced import Behaviour, PacedServer
from ray.cluster_utils import Cluster
from support import cli

server = PacedServer(Behaviour(ttft_s=0.2))
threading.Thread(target=server.serve_forever, daemon=True).start()
node = {"num_cpus": 1, "object_store_memory": 100_000_000}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    cluster.add_node(**node)
    cluster.wait_for_nodes()
    for name, load in (
        ("open", "--rate 50 --arrivals constant"),
        ("closed", "--concurrency 3"),
        ("many", "--workers 3"),
    ):
        options = f"{load} --requests 21 --output-tokens 4 --ray {cluster.address} --out {name}"
        print(cli("bench", server.url, *options.split()).stderr, file=sys.stderr)
finally:
    ray.shutdown()
    cluster.shutdown()

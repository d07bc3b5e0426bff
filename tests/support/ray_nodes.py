"""Two Ray nodes on 127.0.0.1, as a program. A line on its input kills the second, and the input's end stops both."""

import os
import sys
from pathlib import Path

from ray.cluster_utils import Cluster


def main(client_port):
    # Without this file, Ray asks the clouds' metadata addresses where it is.
    Path(os.environ["HOME"], "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    node = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_dashboard": False}
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0, "enable_worker_prestart": False}
    cluster = Cluster()
    try:
        cluster.add_node(**node, ray_client_server_port=int(client_port), _system_config=quick)
        second = cluster.add_node(**node)
        print("READY", cluster.address, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(second, allow_graceful=False)
            print("READY", flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`actwise doctor` on a head and two nodes, of which the second has three faults.

python -m tests.cluster.faulty FOLDER
"""

import sys
from pathlib import Path

from actwise.cli.main import main
from actwise.cluster import kept_private

UNSHARED = """
from actwise import storage
storage.Location.path = property(lambda self: "/elsewhere" + self.root + self.below)
"""

if __name__ == "__main__":
    import ray
    from ray.cluster_utils import Cluster

    folder = Path(sys.argv[1])
    (info := folder / "site/deepspeed-0.1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: deepspeed\nVersion: 0.1\n")
    (folder / "site/sitecustomize.py").write_text(UNSHARED)
    with kept_private():
        cluster, small = Cluster(), {"object_store_memory": 1 << 27, "include_dashboard": False}
        try:
            cluster.add_node(num_cpus=0, **small)
            cluster.add_node(num_cpus=1, **small)
            faults = {"num_gpus": 1, "env_vars": {"PYTHONPATH": str(folder / "site")}}
            cluster.add_node(num_cpus=1, **faults, **small)
            ray.init(cluster.address)
            status = main(["doctor", f"--out={folder}/runs", "--json"])
        finally:
            ray.shutdown()
            cluster.shutdown()
    sys.exit(status)

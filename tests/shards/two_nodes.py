"""Ingests on two one-CPU Ray nodes on loopback, and prints how many of them ran jobs."""

import sys
import tempfile
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

from actwise.cluster import kept_private
from actwise.shards.ingest import ingest
from actwise.shards.options import IngestOptions
from actwise.shards.pipeline import jobs, planning

source, out, options = sys.argv[1:]
planning.JOB_BYTES = 16_000
on_ray = jobs.Runner._on_ray

with kept_private(), tempfile.TemporaryDirectory() as visits:

    def signed(job):
        def run(folder):
            Path(visits, ray.get_runtime_context().get_node_id()).touch()
            from actwise.corpus.tables import partitions

            partitions._BUCKETS = 8
            return job(folder)

        return run

    jobs.Runner._on_ray = lambda runner, waiting, gpus: on_ray(
        runner, [(signed(job), folder) for job, folder in waiting], gpus
    )
    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, object_store_memory=2**27, include_dashboard=False)
        ray.init(cluster.address)
        ingest([source], out, IngestOptions.model_validate_json(options))
    finally:
        ray.shutdown()
        cluster.shutdown()
    print(len(list(Path(visits).iterdir())))

"""Starts the replicas and the proxy in front of them."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from typing import Any

from actwise import cluster
from actwise.engine.checkpoints import model_folder
from actwise.errors import UserError
from actwise.serving.batcher import BATCH
from actwise.serving.config import ServeConfig
from actwise.storage import Location


@contextlib.contextmanager
def serving(config: ServeConfig, say: Callable[[str], None]) -> Iterator[str]:
    """The server answers at the URL that this yields, until the block ends."""
    folder = model_folder(config.model)
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        socket.create_server((config.host, config.port), family=family).close()
    except OSError as error:
        raise UserError(f"Cannot listen on --port {config.port}: {error.strerror}.") from None
    with cluster.connected():
        from ray import serve

        from actwise.launch.placement import place
        from actwise.serving.app import ChatServer

        if serve.status().proxies:  # Its proxy would listen wherever it already does.
            raise UserError("Ray Serve already runs on this cluster. Stop it, or use another.")
        placement = place(config.device, config.replicas, say)
        logging: Any = {"log_level": "WARNING", "enable_access_log": False}
        options: Any = {"host": config.host, "port": config.port}
        serve.start("HeadOnly", options, logging_config=logging)
        try:
            deployment: Any = serve.deployment(
                num_replicas=config.replicas,
                max_ongoing_requests=2 * BATCH,
                graceful_shutdown_wait_loop_s=0.1,
                ray_actor_options={"num_cpus": placement.cpus, "num_gpus": int(placement.gpu)},
                logging_config=logging,
            )(ChatServer)
            name, device = Location.of(config.model).name, placement.resource.lower()
            serve.run(deployment.bind(folder, name, device, placement.cpus, config.key))
            host = f"[{config.host}]" if ":" in config.host else config.host
            yield f"http://{host}:{config.port}"
        finally:
            serve.shutdown()

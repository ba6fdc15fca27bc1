"""What `actwise doctor` finds out on one node."""

import functools
import importlib.metadata
import os
import platform
import socket
from typing import TYPE_CHECKING, Any

import ray

from actwise.cluster import listen_on
from actwise.errors import UnusableGpu, UserError
from actwise.startup import collect_garbage_rarely
from actwise.storage import Location

if TYPE_CHECKING:
    import torch

_LIBRARIES = ("actwise", "torch", "ray", "deepspeed", "transformers", "pyarrow")
_REDUCED_FLOATS = {"cpu": 1 << 21, "cuda": 1 << 26}
_ROUNDS = 3


class Probe:
    def __init__(self, cpus: int, gpus: int) -> None:
        collect_garbage_rarely()
        self._cpus, self._gpus = cpus, gpus
        self._listener: socket.socket | None = None
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # As Ray hides them from this actor.
            del os.environ["CUDA_VISIBLE_DEVICES"]

    def survey(self, token: Location) -> dict[str, Any]:
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        return {
            "cpus": self._cpus,
            "gpus": self._gpus,
            "versions": {"python": platform.python_version()} | versions,
            "storage_problem": _storage_problem(token),
            "gpu_problem": self._gpu_problem() if self._gpus else None,
        }

    def _gpu_problem(self) -> tuple[str, str] | None:
        from actwise.model.hardware.devices import check_gpu

        try:
            for index in range(self._gpus):
                check_gpu(index)
        except UnusableGpu as error:
            return error.args[0], error.remedy
        return None

    def listen(self) -> tuple[str, int]:
        """Where the nodes meet."""
        self._listener = listen_on(ray.util.get_node_ip_address())
        host, port, *_ = self._listener.getsockname()
        return host, port

    def measure(
        self, gpu: bool, meeting: tuple[str, int], rank: int, ranks: int, timeout: float
    ) -> dict[str, float | None]:
        """Of its slowest card. An all-reduce is timed with each of two neighbours, and the better
        counts, so that a slow node does not make its neighbours look slow."""
        import torch
        import torch.distributed as dist

        from actwise.engine.process_group import join_process_group
        from actwise.model.hardware.devices import best_precision, ceiling_flops

        torch.set_num_threads(max(1, self._cpus))
        cards = [torch.device("cuda", index) for index in range(self._gpus * gpu)]
        flops = min(ceiling_flops(d, best_precision(d)) for d in cards or [torch.device("cpu")])
        address, index = ray.util.get_node_ip_address(), 0 if gpu else None
        device = join_process_group(
            address, index, timeout, rank, ranks, lambda _: meeting, self._listener
        )
        pairs = sorted({tuple(sorted({at, (at + 1) % ranks})) for at in range(ranks)})
        speeds = []
        for pair in sorted(pairs if ranks > 1 else [], key=lambda pair: pair[0] % 2):
            group = dist.new_group(pair)
            if rank in pair:
                speeds.append(_gb_per_second([device], functools.partial(_in_group, group)))
        if ranks == 1 and len(cards) > 1:
            speeds.append(_gb_per_second(cards, torch.cuda.nccl.all_reduce))
        return {"tflops": flops / 1e12, "all_reduce_gb_per_second": max(speeds, default=None)}


def _in_group(group: Any, tensors: list[torch.Tensor]) -> None:
    group.allreduce(tensors).wait()


def _gb_per_second(devices: list[torch.device], all_reduce: Any) -> float:
    import torch

    from actwise.model.hardware.devices import now

    tensors = [torch.zeros(_REDUCED_FLOATS[device.type], device=device) for device in devices]
    seconds = []
    for _ in range(_ROUNDS):
        start = max(map(now, devices))
        all_reduce(tensors)
        seconds.append(max(map(now, devices)) - start)
    return tensors[0].nbytes / min(seconds) / 1e9


def _storage_problem(token: Location) -> str | None:
    try:
        if not (token / "token").exists():
            return f"It does not see what the driver writes to {token.parent}."
        (token / ray.get_runtime_context().get_node_id()).write(b"")
    except (UserError, OSError) as error:
        return str(error)
    return None

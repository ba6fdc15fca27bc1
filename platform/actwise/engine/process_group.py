"""The process group that DeepSpeed works in."""

import datetime
import ipaddress
import os
import socket
from collections.abc import Callable
from typing import Any

import psutil
import torch
import torch.distributed as dist

from actwise.cluster import listen_on
from actwise.model.hardware.devices import check_gpu


def join_process_group(
    address: str = "127.0.0.1",
    device_index: int | None = None,
    timeout_seconds: float = 600,
    rank: int = 0,
    ranks: int = 1,
    from_rank_zero: Callable[[Any], Any] = lambda value: value,
    listener: socket.socket | None = None,
) -> torch.device:
    """Join the ranks, listening on this node's `address` alone, and return this rank's device.

    A process keeps its group for life, because DeepSpeed holds on to it.
    """
    device = torch.device("cpu") if device_index is None else torch.device("cuda", device_index)
    if device_index is not None:
        check_gpu(device_index)
        torch.cuda.set_device(device)
    if dist.is_initialized():
        return device
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(device_index or 0))
    os.environ["DS_ACCELERATOR"] = device.type
    for interface, addresses in psutil.net_if_addrs().items():
        if any(found.address == address for found in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)  # Not the host name's.
            if ipaddress.ip_address(address).is_loopback:
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    listener = (listener or listen_on(address)) if rank == 0 else None
    host, port = from_rank_zero(listener and listener.getsockname()[:2])
    timeout = datetime.timedelta(seconds=timeout_seconds)
    descriptor = listener.detach() if listener else None
    store = dist.TCPStore(  # type: ignore[attr-defined]
        host, port, ranks, rank == 0, timeout, master_listen_fd=descriptor
    )
    backend = "gloo" if device_index is None else "nccl"
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=timeout)
    return device

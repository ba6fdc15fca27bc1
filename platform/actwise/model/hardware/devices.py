"""What the hardware can do, and how arrays get there."""

import dataclasses
import functools
import os
import re
import resource
import socket
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from actwise.errors import UnusableGpu

_NVIDIA_DRIVER = Path("/proc/driver/nvidia/version")
_FEWEST_ROWS = 32
TILE = 128
"""FlexAttention reads or skips tiles of so many queries by so many keys."""


def best_device(kind: str | None = None) -> torch.device:
    """`kind` is --device. Without it, a GPU if torch has one."""
    if kind == "gpu":
        check_gpu()
    return torch.device("cuda" if kind != "cpu" and torch.cuda.is_available() else "cpu")


def check_gpu(index: int = 0) -> None:
    """Ray counts any card that the driver lists, whether or not this build of torch can use it."""
    try:
        torch.ones(1, device=f"cuda:{index}").sum().item()
    except (RuntimeError, AssertionError) as error:
        driver = _NVIDIA_DRIVER.exists() and re.search(r"\d+(\.\d+)+", _NVIDIA_DRIVER.read_text())
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs alone"
        raise UnusableGpu(
            f"torch {torch.__version__}, built for {build}, cannot use GPU {index} on "
            f"{socket.gethostname()}, whose NVIDIA driver is {driver[0] if driver else 'missing'} "
            f"({str(error).splitlines()[0]:.120})."
        ) from None


def best_precision(device: torch.device) -> str:
    """bf16 only where it has its own units: emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16" if native else "fp32"


def padding_multiple(device: torch.device, is_deep: bool = False) -> int:
    """The step of padded lengths. A GPU, or a deep model's bf16 kernels, gain more from few large
    attention calls than they lose to their padding."""
    return 16 if device.type == "cpu" and not is_deep else 64


def pad_rows(x: torch.Tensor) -> torch.Tensor:
    """Adds a few percent of zero rows, since libraries plan anew for each shape of a product."""
    fewest, bits = (_FEWEST_ROWS, 5) if x.is_cpu else (TILE, 7)
    multiple = max(fewest, 1 << max(0, len(x).bit_length() - bits))
    return torch.cat([x, x.new_zeros(-len(x) % multiple, *x.shape[1:])])


def product_dtype(x: torch.Tensor) -> torch.dtype:
    """The type in which matrix products of `x` are taken here and now."""
    device = x.device.type
    mixed = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if mixed else x.dtype


def to_device(value: Any, device: torch.device) -> Any:
    """Moves the arrays and tensors within dataclasses and dicts, without waiting for a GPU."""
    if isinstance(value, np.ndarray | torch.Tensor):
        tensor = torch.as_tensor(value, device="cpu") if isinstance(value, np.ndarray) else value
        is_upload = device.type == "cuda" and tensor.is_cpu
        return (tensor.pin_memory() if is_upload else tensor).to(device, non_blocking=True)
    if isinstance(value, dict):
        return {name: to_device(part, device) for name, part in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value)(**{name: to_device(part, device) for name, part in vars(value).items()})
    return value


@functools.cache
def ceiling_flops(device: torch.device, precision: str) -> float:
    """The best measured rate of a large matrix product, which utilisation is a share of."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    rows, width = (1024, 1024) if device.type == "cpu" else (16384, 4096)
    x, weight = (torch.randn(n, width, dtype=dtype, device=device) for n in (rows, width))
    seconds = []
    for _ in range(3 if device.type == "cpu" else 6):
        start = now(device)
        torch.mm(x, weight.T)
        seconds.append(now(device) - start)
    return 2 * rows * width * width / min(seconds)


def seed_draws(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would also store a stack trace for each kind of device that is absent."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def memory_bytes(device: torch.device) -> int:
    """The device's size and not what is free on it, so that a resumed run cuts batches alike."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e9
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return most / 1e9 if sys.platform == "darwin" else most * 1024 / 1e9

"""Writes tensors as safetensors files of bounded size."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import safetensors.torch
from torch import Tensor

from actwise.storage import Location

T = TypeVar("T")
ELEMENTS_PER_FILE = 1 << 27


def in_files(sizes: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Cuts items, each with its number of elements, into runs that fit a file."""
    group: list[T] = []
    used = 0
    for item, size in sizes:
        if group and used + size > ELEMENTS_PER_FILE:
            yield group
            group, used = [], 0
        group.append(item)
        used += size
    yield group


def write_tensors(tensors: Mapping[str, Tensor], file: Location) -> str:
    """Returns the file's checksum."""
    with file.drafted() as draft:
        safetensors.torch.save_file(dict(tensors), draft, {"format": "pt"})
        return Location.of(draft).checksum()

"""Writes tensors as safetensors files of bounded size."""

from collections.abc import Iterable, Iterator, Mapping

import safetensors.torch
from torch import Tensor

from actwise.storage import Location

ELEMENTS_PER_FILE = 1 << 27


def in_files[T](sizes: Iterable[tuple[T, int]], share: float = 1) -> Iterator[list[T]]:
    """Cuts items, each with its number of elements, into runs that fit this share of a file."""
    group: list[T] = []
    used = 0
    for item, size in sizes:
        if group and used + size > share * ELEMENTS_PER_FILE:
            yield group
            group, used = [], 0
        group.append(item)
        used += size
    yield group


def checkpoint_groups(sizes: Mapping[str, int]) -> list[list[str]]:
    """One file if that holds them all. Else small ones, since a writer holds each file's weights
    in memory, and twice as much of their moments."""
    share = 1 if sum(sizes.values()) <= ELEMENTS_PER_FILE else 0.25
    return list(in_files(sizes.items(), share))


def write_tensors(tensors: Mapping[str, Tensor], file: Location) -> str:
    """Returns the file's checksum."""
    with file.drafted() as draft:
        safetensors.torch.save_file(dict(tensors), draft, {"format": "pt"})
        return Location.of(draft).checksum()

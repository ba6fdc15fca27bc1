"""Reply trees, as on Reddit or Twitter: a dialog for each branch, and each reply learnt once."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus import limits
from actwise.corpus.block import Array, flags
from actwise.corpus.dialog import Faults
from actwise.corpus.options import ReadOptions
from actwise.corpus.speakers import Speakers
from actwise.corpus.text.roles import PRIVATE_NOTE, Role
from actwise.corpus.turns import DELETED

SHARED_CONTEXT = 32
"""How many messages above a fork a branch repeats. Without a bound, output grows quadratically."""
_ROLE_SHARE = 0.1
"""If fewer of a tree's messages are by `user`, `bot` and the like, those are just account names."""


def without_chance_roles(authors: pa.Array, options: ReadOptions) -> pa.Array:
    roles = Speakers(authors, options).roles
    is_usual = ~np.isin(roles, [Role.UNKNOWN, Role.NAMED_ASSISTANT, Role.NAMED_USER])
    if is_usual.mean() >= _ROLE_SHARE:
        return authors
    is_account = is_usual & flags(pc.not_equal(authors, PRIVATE_NOTE))
    return pc.if_else(is_account, pc.binary_join_element_wise(authors, " (account)", ""), authors)


def parent_rows(ids: Array, parents: Array) -> Array:
    """The row of each parent, or -1 if it is not there."""
    rows: Array = pc.index_in(parents, pa.array(ids)).fill_null(-1).to_numpy()
    return rows


def roots(parent: Array) -> Array:
    """By pointer doubling. A row in or under a loop gets the first row of the loop's path."""
    lowest = np.arange(len(parent), dtype=np.int32)
    above = np.where(parent < 0, lowest, parent)
    for _ in range(len(parent).bit_length()):
        if (parent[above] < 0).all():
            return above
        lowest, above = np.minimum(lowest, lowest[above]), above[above]
    return np.where(parent[above] < 0, above, lowest[above])


def branches(
    table: pa.RecordBatch, place: Callable[[int], str], faults: Faults
) -> tuple[Array, Array, Array, Array]:
    """The branches' rows in spoken order, their sizes, which rows to learn, and their roots."""
    own, parents = table["id"], table["parent"]
    usable = ~flags(pc.is_in(table["text"], DELETED))
    parent = pc.index_in(parents, own).fill_null(-1).to_numpy()
    root = roots(parent)
    for row in np.unique(root[parent[root] >= 0]):
        faults.add(f"{place(row)}: the message is among its own ancestors")
    usable &= parent[root] < 0
    parent = np.where(usable & usable[parent], parent, -1)
    # One child of each message carries its branch on. The others fork, with it as context only.
    heir = np.full(len(parent), len(parent))
    np.minimum.at(heir, parent[parent >= 0], np.flatnonzero(parent >= 0))
    leaves = row = np.flatnonzero(usable & (heir == len(parent)))
    branch, above_fork = np.arange(len(row)), np.zeros(len(row), np.int64)
    steps = [(branch, row, above_fork == 0)]
    while len(row) and len(steps) <= limits.TURNS:
        above_fork = above_fork + ((above_fork > 0) | (heir[parent[row]] != row))
        goes_on = (parent[row] >= 0) & (above_fork <= SHARED_CONTEXT)
        branch, row, above_fork = branch[goes_on], parent[row][goes_on], above_fork[goes_on]
        steps.append((branch, row, above_fork == 0))
    if len(row):
        faults.add(
            f"{place(row[0])}: the thread is over the limit of {limits.TURNS:,} messages deep"
        )
    branch, row, learn = (np.concatenate(column[::-1]) for column in zip(*steps))
    order = np.argsort(branch, kind="stable")
    return row[order], np.bincount(branch, minlength=len(leaves)), learn[order], root[leaves]

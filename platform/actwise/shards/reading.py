"""Random access to the dialogs of one or more shard sets, through memory maps."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from actwise.errors import UserError
from actwise.shards.format import Manifest, ShardFile, checksum
from actwise.shards.turn import Ints, Turn
from actwise.storage import Location, cache_folder

_PERSONA, _KNOWLEDGE, _CHOSEN, _ENTAILED, _CONTRADICTED = range(5)
"""The kinds of note, as they are stored."""


class Shards:
    """Dialogs are numbered through all the sets, in order."""

    def __init__(self, folders: Sequence[Location]) -> None:
        self.manifests = [Manifest.read(folder) for folder in folders]
        batches = [
            _open(folder, file)
            for folder, manifest in zip(folders, self.manifests)
            for file in manifest.files
        ]
        self._turns = [_Turns(batch["turns"]) for batch in batches]
        self._notes = [_Notes(b["notes"]) if "notes" in b.schema.names else None for b in batches]
        self._file_starts = np.cumsum([0, *map(len, batches)])
        self.set_starts = np.cumsum([0, *(sum(f.dialogs for f in m.files) for m in self.manifests)])
        self.key, self.split, self.replies, self.labeled_replies = (
            np.concatenate([batch[column].to_numpy() for batch in batches])
            for column in ("key", "split", "replies", "labeled_replies")
        )

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, dialog: int) -> list[Turn]:
        file, row = self._locate(dialog)
        turns, notes = self._turns[file].of(row), self._notes[file]
        return notes.given_to(turns, row) if notes else turns

    def reply(self, dialog: int, number: int) -> Ints:
        """The tokens of one of a dialog's replies, counted from 0."""
        file, row = self._locate(dialog)
        turns = self._turns[file]
        first, end = turns.starts[row : row + 2].tolist()
        at = first + np.flatnonzero(turns.is_reply[first:end].to_pylist())[number]
        tokens: Ints = turns.tokens[turns.token_starts[at] : turns.token_starts[at + 1]]
        return tokens

    @functools.cached_property
    def lengths(self) -> Ints:
        """Each dialog's tokens, counted."""
        return np.concatenate([np.diff(turns.token_starts[turns.starts]) for turns in self._turns])

    def _locate(self, dialog: int) -> tuple[int, int]:
        file = int(self._file_starts.searchsorted(dialog, side="right")) - 1
        return file, dialog - int(self._file_starts[file])


class _Turns:
    """NumPy views of one file's turns. Nothing is read until a dialog is asked for."""

    def __init__(self, column: pa.ListArray) -> None:
        self.starts = column.offsets.to_numpy()
        tokens, speakers, self.is_reply, acts = column.values.flatten()
        self.speakers = speakers.to_numpy()
        self.token_starts, self.tokens = tokens.offsets.to_numpy(), tokens.values.to_numpy()
        self.act_starts, self.acts = acts.offsets.to_numpy(), acts.values.to_numpy()

    def of(self, row: int) -> list[Turn]:
        first, end = self.starts[row : row + 2].tolist()
        tokens = self.token_starts[first : end + 1].tolist()
        acts = self.act_starts[first : end + 1].tolist()
        flags = zip(self.speakers[first:end].tolist(), self.is_reply[first:end].to_pylist())
        return [
            Turn(
                self.tokens[tokens[at] : tokens[at + 1]],
                speaker,
                is_reply,
                self.acts[acts[at] : acts[at + 1]].tolist(),
            )
            for at, (speaker, is_reply) in enumerate(flags)
        ]


class _Notes:
    def __init__(self, column: pa.ListArray) -> None:
        self.starts = column.offsets.to_numpy()
        turns, kinds, tokens = column.values.flatten()
        self.turns, self.kinds = turns.to_numpy(), kinds.to_numpy()
        self.token_starts, self.tokens = tokens.offsets.to_numpy(), tokens.values.to_numpy()

    def given_to(self, turns: list[Turn], row: int) -> list[Turn]:
        notes: list[dict[int, list[Ints]]] = [{} for _ in turns]
        for at in range(*self.starts[row : row + 2].tolist()):
            if len(tokens := self.tokens[self.token_starts[at] : self.token_starts[at + 1]]):
                notes[self.turns[at]].setdefault(int(self.kinds[at]), []).append(tokens)
        persona: Sequence[Ints] = ()
        knowledge: Sequence[Ints] = ()
        noted = []
        for turn, own in zip(turns, notes):
            persona, knowledge = own.get(_PERSONA, persona), own.get(_KNOWLEDGE, knowledge)
            relation = (_ENTAILED in own) - (_CONTRADICTED in own)
            noted.append(
                turn._replace(
                    persona=persona,
                    knowledge=knowledge,
                    chosen=own.get(_CHOSEN, ()),
                    relation=relation,
                )
            )
        return noted


def _open(folder: Location, file: ShardFile) -> pa.RecordBatch:
    source = folder / file.name
    local = source if source.is_local else _copy_to_node(source, file)
    if local.info().size != file.size:
        raise _damaged(source)
    return pa.ipc.open_file(pa.memory_map(local.path)).get_batch(0)


def _copy_to_node(source: Location, file: ShardFile) -> Location:
    copy = Location.of(cache_folder() / "shards" / f"{file.checksum}.arrow")
    if not copy.exists():
        if not source.exists() or checksum(content := source.read()) != file.checksum:
            raise _damaged(source)
        copy.write(content)
    return copy


def _damaged(source: Location) -> UserError:
    return UserError(f"{source} is missing, or differs from its manifest. Ingest the corpus again.")


def verify(folder: Location) -> None:
    """Read every file of a shard set and compare it with its checksum."""
    for file in Manifest.read(folder).files:
        source = folder / file.name
        if not source.exists() or source.checksum() != file.checksum:
            raise _damaged(source)

"""Random access to the dialogs of one or more shard sets, through memory maps."""

import functools
import sys
from collections import defaultdict
from collections.abc import Sequence

import filelock
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from actwise.errors import UserError
from actwise.shards.format import Manifest, ShardFile, checksum
from actwise.shards.turn import Ints, Turn
from actwise.storage import Location, cache_folder

_PERSONA, _KNOWLEDGE, _CHOSEN, _ENTAILED, _CONTRADICTED = range(5)
"""The kinds of note, as they are stored."""


class Shards:
    """Dialogs are numbered through all the sets, in order."""

    def __init__(self, folders: Sequence[Location], acts: Sequence[str] | None = None) -> None:
        """A turn's acts are indices into `acts`: by default, those of the sets together."""
        self.manifests = [Manifest.read(folder) for folder in folders]
        self.acts = list(joint_acts(self.manifests) if acts is None else acts)
        index = {name.lower(): number for number, name in enumerate(self.acts)}
        renumberings = [
            np.array([index.get(name.lower(), len(self.acts)) for name in manifest.acts])
            for manifest in self.manifests
            for _ in manifest.files
        ]
        batches = [
            _open(folder, file)
            for folder, manifest in zip(folders, self.manifests)
            for file in manifest.files
        ]
        self._turns = [_Turns(b, new) for b, new in zip(batches, renumberings)]
        self._notes = [_Notes(b["notes"]) if "notes" in b.schema.names else None for b in batches]
        self._frames = [
            _Frames(b["frames"]) if "frames" in b.schema.names else None for b in batches
        ]
        self._file_starts = np.cumsum([0, *map(len, batches)])
        self.set_starts = np.cumsum([0, *(sum(f.dialogs for f in m.files) for m in self.manifests)])
        self.key, self.split, self.replies, self.labeled_replies = (
            np.concatenate([batch[column].to_numpy() for batch in batches])
            for column in ("key", "split", "replies", "labeled_replies")
        )

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, dialog: int) -> list[Turn]:
        return self.turns(dialog, 0, sys.maxsize)

    def turns(self, dialog: int, first: int, end: int) -> list[Turn]:
        """A slice of a dialog's turns, at a cost that does not depend on the dialog's length."""
        file, row = self._locate(dialog)
        turns, notes = self._turns[file].of(row, first, end), self._notes[file]
        if frames := self._frames[file]:
            frames.add_to(turns, row, first)
        return notes.given_to(turns, row, first) if notes else turns

    def reply_turns(self, dialog: int, labeled: bool | None = None) -> Ints:
        """The turn numbers of a dialog's labelled replies, its unlabelled ones, or all."""
        file, row = self._locate(dialog)
        return self._turns[file].replies(row, labeled)

    def reply(self, dialog: int, number: int) -> Ints:
        """The tokens of one of a dialog's replies, counted from 0."""
        file, row = self._locate(dialog)
        turns = self._turns[file]
        at = turns.starts[row] + turns.replies(row, None)[number]
        tokens: Ints = turns.tokens[turns.token_starts[at] : turns.token_starts[at + 1]]
        return tokens

    @functools.cached_property
    def lengths(self) -> Ints:
        """Each dialog's tokens, counted."""
        return np.concatenate([np.diff(turns.token_starts[turns.starts]) for turns in self._turns])

    def turn_length_counts(self, among: NDArray[np.bool_], longest: int) -> Ints:
        """[other turns and replies, longest + 1]: how many of these dialogs' turns have each
        length. Longer turns count as `longest`."""
        counts = np.zeros(2 * (longest + 1), np.int64)
        for turns, wanted in zip(self._turns, np.split(among, self._file_starts[1:-1])):
            lengths = np.minimum(np.diff(turns.token_starts), longest)
            bins = lengths + (longest + 1) * turns.is_reply.to_numpy(zero_copy_only=False)
            wanted_turns = np.repeat(wanted, np.diff(turns.starts))
            counts += np.bincount(bins[wanted_turns], minlength=len(counts))
        return counts.reshape(2, -1)

    @functools.cached_property
    def has_true_labels(self) -> NDArray[np.bool_]:
        """Whether a person has labelled any turn of each dialog, of either speaker."""
        return np.concatenate([turns.has_true_labels() for turns in self._turns])

    @functools.cached_property
    def has_frames(self) -> NDArray[np.bool_]:
        """Whether each dialog has states."""
        sizes = np.diff(self._file_starts)
        return np.concatenate(
            [np.diff(f.starts) > 0 if f else np.zeros(n, bool) for f, n in zip(self._frames, sizes)]
        )

    @functools.cached_property
    def system_lengths(self) -> Ints:
        """The tokens of each dialog's system prompt, counted."""
        return np.concatenate(
            [np.diff(t.starts * 0 if t.system is None else t.system.offsets) for t in self._turns]
        )

    def token_sample(self, among: NDArray[np.bool_], most: int) -> Ints:
        """The tokens of up to `most` of these dialogs, evenly spaced."""
        parts = []
        for dialog in evenly_spaced(np.flatnonzero(among), most):
            file, row = self._locate(dialog)
            turns = self._turns[file]
            first, end = turns.token_starts[turns.starts[row : row + 2]]
            parts.append(turns.tokens[first:end])
        return np.concatenate(parts)

    def _locate(self, dialog: int) -> tuple[int, int]:
        file = int(self._file_starts.searchsorted(dialog, side="right")) - 1
        return file, dialog - int(self._file_starts[file])


class _Turns:
    """NumPy views of one file's turns. Nothing is read until a dialog is asked for."""

    def __init__(self, dialogs: pa.RecordBatch, act_numbers: Ints) -> None:
        column = dialogs["turns"]
        self.starts, self.act_numbers = column.offsets.to_numpy(), act_numbers.tolist()
        tokens, speakers, self.is_reply, acts = column.values.flatten()
        self.speakers = speakers.to_numpy()
        self.token_starts, self.tokens = tokens.offsets.to_numpy(), tokens.values.to_numpy()
        self.act_starts, self.acts = acts.offsets.to_numpy(), acts.values.to_numpy()
        self.model_labeled = (
            dialogs["model_labeled"] if "model_labeled" in dialogs.schema.names else None
        )
        self.system = dialogs["system"] if "system" in dialogs.schema.names else None

    def has_true_labels(self) -> NDArray[np.bool_]:
        is_labeled = np.diff(self.act_starts) > 0
        if (marked := self.model_labeled) is not None:
            firsts = np.repeat(self.starts[:-1], np.diff(marked.offsets.to_numpy()))
            is_labeled[firsts + marked.values.to_numpy()] = False
        return np.asarray(np.logical_or.reduceat(is_labeled, self.starts[:-1]))

    def replies(self, row: int, labeled: bool | None) -> Ints:
        first, end = self.starts[row : row + 2].tolist()
        wanted = self.is_reply[first:end].to_numpy(zero_copy_only=False)
        if labeled is not None:
            wanted = wanted & ((np.diff(self.act_starts[first : end + 1]) > 0) == labeled)
        return np.flatnonzero(wanted)

    def of(self, row: int, first_turn: int, end_turn: int) -> list[Turn]:
        start, stop = self.starts[row : row + 2].tolist()
        first, end = start + first_turn, min(start + end_turn, stop)
        tokens = self.token_starts[first : end + 1].tolist()
        acts = self.act_starts[first : end + 1].tolist()
        flags = zip(self.speakers[first:end].tolist(), self.is_reply[first:end].to_pylist())
        system = () if self.system is None else self.system[row].values.to_numpy().tolist()
        marked = set(self.model_labeled[row].as_py() if self.model_labeled is not None else ())
        return [
            Turn(
                self.tokens[tokens[at] : tokens[at + 1]],
                speaker,
                is_reply,
                [self.act_numbers[act] for act in self.acts[acts[at] : acts[at + 1]].tolist()],
                system=system,
                is_model_labeled=first_turn + at in marked,
            )
            for at, (speaker, is_reply) in enumerate(flags)
        ]


class _Notes:
    def __init__(self, column: pa.ListArray) -> None:
        self.starts = column.offsets.to_numpy()
        turns, kinds, tokens = column.values.flatten()
        self.turns, self.kinds = turns.to_numpy(), kinds.to_numpy()
        self.token_starts, self.tokens = tokens.offsets.to_numpy(), tokens.values.to_numpy()

    def given_to(self, turns: list[Turn], row: int, first_turn: int) -> list[Turn]:
        """`turns` are the dialog's from `first_turn` on."""
        start, stop = self.starts[row : row + 2].tolist()
        turn_of, kind_of = self.turns[start:stop], self.kinds[start:stop]

        def by_kind(wanted: NDArray[np.bool_]) -> dict[int, dict[int, list[Ints]]]:
            """turn → kind → texts"""
            notes: dict[int, dict[int, list[Ints]]] = defaultdict(lambda: defaultdict(list))
            for at in (start + np.flatnonzero(wanted)).tolist():
                if len(tokens := self.tokens[self.token_starts[at] : self.token_starts[at + 1]]):
                    notes[int(self.turns[at])][int(self.kinds[at])].append(tokens)
            return notes

        def in_force(kind: int) -> Sequence[Ints]:
            """The last persona or knowledge that was given before these turns."""
            earlier = (kind_of == kind) & (turn_of < first_turn)
            last = int(turn_of[earlier].max(initial=0))
            return by_kind(earlier & (turn_of == last))[last].get(kind, ())

        persona, knowledge = map(in_force, (_PERSONA, _KNOWLEDGE)) if first_turn else ((), ())
        notes = by_kind((turn_of >= first_turn) & (turn_of < first_turn + len(turns)))
        noted = []
        for number, turn in enumerate(turns, first_turn):
            own = notes[number]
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


class _Frames:
    def __init__(self, column: pa.ListArray) -> None:
        self.starts = column.offsets.to_numpy()
        turns, self.texts = column.values.flatten()
        self.turns = turns.to_numpy()

    def add_to(self, turns: list[Turn], row: int, first_turn: int) -> None:
        start, stop = self.starts[row : row + 2].tolist()
        ends = start + self.turns[start:stop].searchsorted([first_turn, first_turn + len(turns)])
        wanted = slice(*ends.tolist())
        for number, text in zip(self.turns[wanted].tolist(), self.texts[wanted].to_pylist()):
            turns[number - first_turn] = turns[number - first_turn]._replace(frame=text)


def evenly_spaced(numbers: Ints, most: int) -> list[int]:
    count = min(most, len(numbers))
    spaced: list[int] = numbers[np.arange(count) * len(numbers) // max(count, 1)].tolist()
    return spaced


def used_acts(manifest: Manifest) -> list[str]:
    """The acts that label some turn of a set."""
    counts = manifest.report.get("acts")
    return [act for act in manifest.acts if counts is None or counts[act]]


def joint_acts(manifests: Sequence[Manifest]) -> list[str]:
    """The acts of the sets that have labels, each once whatever its letter case."""
    spellings: dict[str, str] = {}
    for manifest in list(filter(used_acts, manifests)) or manifests[:1]:
        for act in manifest.acts:
            spellings.setdefault(act.lower(), act)
    return list(spellings.values())


def _open(folder: Location, file: ShardFile) -> pa.RecordBatch:
    source = folder / file.name
    local = source if source.is_local else _copy_to_node(source, file)
    if local.info().size != file.size:
        raise _damaged(source)
    return pa.ipc.open_file(pa.memory_map(local.path)).get_batch(0)


def _copy_to_node(source: Location, file: ShardFile) -> Location:
    copy = Location.of(cache_folder() / "shards" / f"{file.checksum}.arrow")
    with filelock.FileLock(f"{copy}.lock"):  # A node's other ranks wait, and find it there.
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

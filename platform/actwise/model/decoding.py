"""The one decoder: greedy, sampled or beam search, for many sequences at once."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from actwise.batches.hashing import uniform
from actwise.errors import UserError
from actwise.model.stack import Stack

_CACHED_NUMBERS = {"cpu": 1 << 27, "cuda": 1 << 31}
_MOST_SEQUENCES = 512


@dataclass(frozen=True)
class Decoding:
    beams: int = 1
    temperature: float = 0.0
    """0 takes the likeliest token."""
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0
    min_tokens: int = 1
    max_tokens: int | None = None
    """By default, the model's limit on a turn."""
    length_penalty: float = 0.0
    """Beams are ranked by log-probability / ((5 + length) / 6) ** this."""
    seed: int = 0
    candidates: int = 0
    """For a recipe that reranks: how many replies it chooses among."""

    def __post_init__(self) -> None:
        if self.beams > 1 and self.temperature:
            raise UserError(
                "Choose between beams and a temperature: a beam search does not sample."
            )

    def changed(self, **given: Any) -> Decoding:
        """Asking for samples turns a recipe's beams off, and the other way round."""
        implied: dict[str, Any] = {}
        if given.get("beams", 1) > 1:
            implied = {"temperature": 0.0}
        elif given.get("temperature", bool(given.keys() & {"top_k", "top_p"})):
            implied = {"beams": 1, "temperature": self.temperature or 1.0}
        return dataclasses.replace(self, **implied | given)


class Continuation(Protocol):
    """Sequences in the middle of being written."""

    def logits(self) -> Tensor:
        """[sequences, the stack's outputs]"""

    def feed(self, tokens: Tensor) -> None: ...

    def keep(self, rows: Tensor) -> None:
        """Go on with these sequences, in this order. One may be named several times."""


Grammar = Callable[[int, list[int]], int | None]
"""From a prompt's number and its tokens so far to the token that must come next, if one must."""


class Path(NamedTuple):
    prompt: int
    tokens: list[int]
    score: float = 0.0


@dataclass
class Search:
    stack: Stack
    decoding: Decoding
    end: int
    banned: Sequence[int] = ()
    grammar: Grammar | None = None

    def __post_init__(self) -> None:
        outputs = self.stack.outputs
        self._ids: list[int] = [] if outputs is None else outputs.tolist()
        self.barred = self.stack.places[[token for token in self.banned if token != self.end]]
        if outputs is not None:  # The first output stands for all that cannot be written.
            self.barred = torch.cat([self.barred, self.barred.new_zeros(1)])

    @torch.no_grad()
    def run(
        self,
        start: Callable[[list[int], int], Continuation],
        lengths: Sequence[int],
        keys: Sequence[int],
        room: int | Sequence[int],
    ) -> list[list[list[int]]]:
        """For each prompt its finished sequences, best first and without their end.

        `start` opens some of the prompts, for up to `room` more tokens, which may differ by prompt.
        A prompt's samples depend on its key and the seed, and not on the other prompts.
        """
        found: list[list[Path]] = [[] for _ in lengths]
        self._keys = np.array(keys, np.uint64)
        limits = np.minimum(np.broadcast_to(room, len(lengths)), self.decoding.max_tokens or room)
        for most in np.unique(limits).tolist():
            alike = np.flatnonzero(limits == most).tolist()
            for group in self._groups([lengths[prompt] + most for prompt in alike]):
                prompts = [alike[at] for at in group]
                self._extend(start(prompts, most), prompts, found, most)
        return [[path.tokens for path in sorted(paths, key=self._rank)] for paths in found]

    def _groups(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Prompts of like length, as many as a cache of bounded size holds."""
        decoding, tokens = self.decoding, cached_tokens(self.stack)
        waiting = sorted(range(len(lengths)), key=lambda at: -lengths[at])
        first = 0
        while first < len(waiting):
            most = min(_MOST_SEQUENCES, tokens // lengths[waiting[first]])
            count = max(1, most // decoding.beams)
            yield waiting[first : first + count]
            first += count

    def _extend(
        self, rows: Continuation, prompts: list[int], found: list[list[Path]], most: int
    ) -> None:
        device = self.stack.slot.device
        paths: list[Path | None] = [Path(prompt, []) for prompt in prompts]
        for step in range(most):
            choices = self._choices(rows.logits().float(), paths, step)
            grow = self._grow_beams if self.decoding.beams > 1 else self._grow
            grown = grow(paths, choices, found)
            if not grown or step == most - 1:
                break
            # Dropping rows copies the cache, so finished ones ride along until they are many.
            if self.decoding.beams > 1 or 4 * len(grown) <= 3 * len(paths):
                rows.keep(torch.tensor([row for row, _ in grown], device=device))
                paths = [path for _, path in grown]
            else:
                by_row = dict(grown)
                paths = [by_row.get(row) for row in range(len(paths))]
            rows.feed(torch.tensor([p.tokens[-1] if p else 0 for p in paths], device=device))
        for _, path in grown:
            found[path.prompt].append(path)

    def _grow(
        self,
        paths: list[Path | None],
        choices: list[list[tuple[int, float]]],
        found: list[list[Path]],
    ) -> list[tuple[int, Path]]:
        grown = []
        for row, (path, ((token, _),)) in enumerate(zip(paths, choices)):
            if path and token == self.end:
                found[path.prompt].append(path)
            elif path:
                path.tokens.append(token)
                grown.append((row, path))
        return grown

    def _grow_beams(
        self,
        paths: list[Path | None],
        choices: list[list[tuple[int, float]]],
        found: list[list[Path]],
    ) -> list[tuple[int, Path]]:
        """A beam narrows by one for each sequence that it finishes."""
        options: dict[int, list[tuple[float, int, int, Path]]] = {}
        for row, (path, tokens) in enumerate(zip(paths, choices)):
            assert path
            options.setdefault(path.prompt, []).extend(
                (path.score + gain, row, token, path) for token, gain in tokens if gain > -math.inf
            )
        grown = []
        for prompt, listed in options.items():
            done = found[prompt]
            best = sorted(listed, key=lambda option: -option[0])[: self.decoding.beams - len(done)]
            done += [Path(prompt, p.tokens, score) for score, _, t, p in best if t == self.end]
            # Scores only fall, so without a reward for length no lower one can still win.
            floor = max((p.score for p in done if not self.decoding.length_penalty), default=None)
            grown += [
                (row, Path(prompt, [*path.tokens, token], score))
                for score, row, token, path in best
                if token != self.end and (floor is None or score > floor)
            ]
        return grown

    def _choices(
        self, logits: Tensor, paths: list[Path | None], step: int
    ) -> list[list[tuple[int, float]]]:
        """Each row's next tokens with their log-probabilities, which only beams need."""
        decoding = self.decoding
        logits[:, self.barred] = -math.inf
        if step < decoding.min_tokens:
            logits[:, self.stack.places[self.end]] = -math.inf
        if step and (decoding.repetition_penalty != 1 or decoding.no_repeat_ngram):
            written = [path.tokens if path else [self.end] * step for path in paths]
            self._discourage(logits, self.stack.places[torch.tensor(written, device=logits.device)])
        if decoding.beams > 1:
            gains, places = logits.log_softmax(-1).topk(min(decoding.beams, logits.shape[1]))
            choices = [list(zip(*row)) for row in zip(places.tolist(), gains.tolist())]
        else:
            chosen = self._sample(logits, paths, step) if decoding.temperature else _argmax(logits)
            choices = [[(place, 0.0)] for place in chosen]
        if self._ids:
            choices = [[(self._ids[place], gain) for place, gain in row] for row in choices]
        if self.grammar:
            for row, path in enumerate(paths):
                if path and (forced := self.grammar(path.prompt, path.tokens)) is not None:
                    choices[row] = [(forced, 0.0)]
        return choices

    def _discourage(self, logits: Tensor, written: Tensor) -> None:
        penalty, size = self.decoding.repetition_penalty, self.decoding.no_repeat_ngram
        used = logits.gather(1, written)
        logits.scatter_(1, written, torch.where(used > 0, used / penalty, used * penalty))
        if 0 < size <= written.shape[1]:
            grams = written.unfold(1, size, 1)
            tail = written[:, None, written.shape[1] - size + 1 :]
            rows, starts = (grams[..., :-1] == tail).all(-1).nonzero(as_tuple=True)
            logits[rows, grams[rows, starts, -1]] = -math.inf

    def _sample(self, logits: Tensor, paths: list[Path | None], step: int) -> list[int]:
        decoding, places = self.decoding, None
        if decoding.top_k or decoding.top_p < 1:
            logits, places = logits.topk(min(decoding.top_k or logits.shape[1], logits.shape[1]))
        chances = (logits / decoding.temperature).softmax(-1)
        if decoding.top_p < 1:
            chances = chances * (chances.cumsum(-1) - chances < decoding.top_p)
        reach = chances.cumsum(-1)
        keys = self._keys[[path.prompt if path else 0 for path in paths]]
        draws = torch.from_numpy(1 - uniform(keys, decoding.seed, step)).to(reach)
        chosen = torch.searchsorted(reach, draws[:, None] * reach[:, -1:])
        return (chosen if places is None else places.gather(1, chosen)).flatten().tolist()

    def _rank(self, path: Path) -> float:
        return -path.score / math.pow((5 + len(path.tokens)) / 6, self.decoding.length_penalty)


def cached_tokens(stack: Stack) -> int:
    """How many tokens' keys and values a cache may hold."""
    return _CACHED_NUMBERS[stack.slot.device.type] // (2 * stack.shape.layers * stack.shape.width)


def _argmax(logits: Tensor) -> list[int]:
    """On a CPU, NumPy's is several times as fast."""
    places: list[int] = (logits.numpy() if logits.is_cpu else logits).argmax(-1).tolist()
    return places

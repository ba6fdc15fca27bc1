"""Greedy, sampled or beam search, for many sequences at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from actwise.batches.hashing import uniform
from actwise.generation.settings import Decoding
from actwise.model.backbone import Backbone
from actwise.shards.turn import Ints

_CACHED_NUMBERS = {"cpu": 1 << 27, "cuda": 1 << 31}
_MOST_SEQUENCES = {"cpu": 256, "cuda": 512}


class Continuation(Protocol):
    """Sequences in the middle of being written."""

    def logits(self) -> Tensor:
        """[sequences, tokens that can be written]"""

    def feed(self, tokens: Tensor) -> None: ...

    def keep(self, rows: Tensor) -> None:
        """Go on with these sequences, in this order. One may be named several times."""


Grammar = Callable[[int, list[int]], int | None]
"""From a prompt's number and its tokens so far to the token that must come next, if one must."""


class Hypothesis(NamedTuple):
    prompt: int
    tokens: list[int]
    score: float = 0.0


@dataclass
class Search:
    stack: Backbone
    decoding: Decoding
    end: int
    suppressed_tokens: Sequence[int] = ()
    grammar: Grammar | None = None
    on_token: Callable[[int, list[int]], None] | None = None
    """Hears a prompt's number and its tokens as they grow. Beams tell it nothing."""
    earlier_turns: Sequence[Sequence[Ints]] = ()
    """For each prompt, what its speaker has already said."""

    def __post_init__(self) -> None:
        size = self.decoding.no_repeat_earlier
        self._said = [_endings(turns, size) for turns in self.earlier_turns] if size else []
        outputs = self.stack.output_tokens
        self._ids: list[int] = [] if outputs is None else outputs.tolist()
        self.suppressed = self.stack.head_rows[
            [token for token in self.suppressed_tokens if token != self.end]
        ]
        if outputs is not None:  # The first output stands for all that cannot be written.
            self.suppressed = torch.cat([self.suppressed, self.suppressed.new_zeros(1)])

    @torch.no_grad()
    def run(
        self,
        start: Callable[[list[int], int], Continuation],
        lengths: Sequence[int],
        keys: Sequence[int],
        max_new_tokens: int | Sequence[int],
    ) -> list[list[list[int]]]:
        """For each prompt its finished sequences, best first and without their end.

        `start` opens some of the prompts, for up to `max_new_tokens`, which may differ by prompt.
        A prompt's samples depend on its key and the seed, and not on the other prompts.
        """
        found: list[list[Hypothesis]] = [[] for _ in lengths]
        self._keys = np.array(keys, np.uint64)
        limits = np.minimum(
            np.broadcast_to(max_new_tokens, len(lengths)),
            self.decoding.max_tokens or max_new_tokens,
        )
        for max_steps in np.unique(limits).tolist():
            alike = np.flatnonzero(limits == max_steps).tolist()
            for group in self._groups([lengths[prompt] + max_steps for prompt in alike]):
                prompts = [alike[at] for at in group]
                self._extend(start(prompts, max_steps), prompts, found, max_steps)
        return [
            [hypothesis.tokens for hypothesis in sorted(hypotheses, key=self._rank)]
            for hypotheses in found
        ]

    def _groups(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Prompts of like length, as many as a cache of bounded size holds."""
        decoding, tokens = self.decoding, cached_tokens(self.stack)
        waiting = sorted(range(len(lengths)), key=lambda at: -lengths[at])
        first, most = 0, _MOST_SEQUENCES[self.stack.slot.device.type]
        while first < len(waiting):
            sequences = min(most, tokens // lengths[waiting[first]])
            count = max(1, sequences // decoding.beams)
            yield waiting[first : first + count]
            first += count

    def _extend(
        self, rows: Continuation, prompts: list[int], found: list[list[Hypothesis]], max_steps: int
    ) -> None:
        device = self.stack.slot.device
        hypotheses = [Hypothesis(prompt, []) for prompt in prompts]
        for step in range(max_steps):
            choices = self._choices(rows.logits().float(), hypotheses, step)
            grow = self._grow_beams if self.decoding.beams > 1 else self._grow
            grown = grow(hypotheses, choices, found)
            if not grown or step == max_steps - 1:
                break
            if self.decoding.beams > 1 or len(grown) < len(hypotheses):
                grown = grown if self.decoding.beams > 1 else _filling_gaps(grown)
                rows.keep(torch.tensor([row for row, _ in grown], device=device))
            hypotheses = [hypothesis for _, hypothesis in grown]
            rows.feed(torch.tensor([one.tokens[-1] for one in hypotheses], device=device))
        for _, hypothesis in grown:
            found[hypothesis.prompt].append(hypothesis)

    def _grow(
        self,
        hypotheses: list[Hypothesis],
        choices: list[list[tuple[int, float]]],
        found: list[list[Hypothesis]],
    ) -> list[tuple[int, Hypothesis]]:
        grown = []
        for row, (hypothesis, ((token, _),)) in enumerate(zip(hypotheses, choices)):
            if token == self.end:
                found[hypothesis.prompt].append(hypothesis)
            else:
                hypothesis.tokens.append(token)
                grown.append((row, hypothesis))
                if self.on_token:
                    self.on_token(hypothesis.prompt, hypothesis.tokens)
        return grown

    def _grow_beams(
        self,
        hypotheses: list[Hypothesis],
        choices: list[list[tuple[int, float]]],
        found: list[list[Hypothesis]],
    ) -> list[tuple[int, Hypothesis]]:
        """A beam narrows by one for each sequence that it finishes."""
        options: dict[int, list[tuple[float, int, int, Hypothesis]]] = {}
        for row, (hypothesis, tokens) in enumerate(zip(hypotheses, choices)):
            options.setdefault(hypothesis.prompt, []).extend(
                (hypothesis.score + gain, row, token, hypothesis)
                for token, gain in tokens
                if gain > -math.inf
            )
        grown = []
        for prompt, listed in options.items():
            done = found[prompt]
            best = sorted(listed, key=lambda option: -option[0])[: self.decoding.beams - len(done)]
            done += [
                Hypothesis(prompt, p.tokens, score) for score, _, t, p in best if t == self.end
            ]
            # Scores only fall, so without a reward for length no lower one can still win.
            floor = max((p.score for p in done if not self.decoding.length_penalty), default=None)
            grown += [
                (row, Hypothesis(prompt, [*hypothesis.tokens, token], score))
                for score, row, token, hypothesis in best
                if token != self.end and (floor is None or score > floor)
            ]
        return grown

    def _choices(
        self, logits: Tensor, hypotheses: list[Hypothesis], step: int
    ) -> list[list[tuple[int, float]]]:
        """Each row's next tokens with their log-probabilities, which only beams need."""
        decoding = self.decoding
        logits[:, self.suppressed] = -math.inf
        if step < decoding.min_tokens:
            logits[:, self.stack.head_rows[self.end]] = -math.inf
        if step and (decoding.repetition_penalty != 1 or decoding.no_repeat_ngram):
            written = [hypothesis.tokens for hypothesis in hypotheses]
            self._penalize_repeats(
                logits, self.stack.head_rows[torch.tensor(written, device=logits.device)]
            )
        if self._said:
            self._forbid_earlier_runs(logits, hypotheses)
        if decoding.beams > 1:
            gains, places = logits.log_softmax(-1).topk(min(decoding.beams, logits.shape[1]))
            choices = [list(zip(*row)) for row in zip(places.tolist(), gains.tolist())]
        else:
            chosen = (
                self._sample(logits, hypotheses, step) if decoding.temperature else _argmax(logits)
            )
            choices = [[(place, 0.0)] for place in chosen]
        if self._ids:
            choices = [[(self._ids[place], gain) for place, gain in row] for row in choices]
        if self.grammar:
            for row, hypothesis in enumerate(hypotheses):
                if (forced := self.grammar(hypothesis.prompt, hypothesis.tokens)) is not None:
                    choices[row] = [(forced, 0.0)]
        return choices

    def _penalize_repeats(self, logits: Tensor, written: Tensor) -> None:
        penalty, size = self.decoding.repetition_penalty, self.decoding.no_repeat_ngram
        used = logits.gather(1, written)
        logits.scatter_(1, written, torch.where(used > 0, used / penalty, used * penalty))
        if 0 < size <= written.shape[1]:
            grams = written.unfold(1, size, 1)
            tail = written[:, None, written.shape[1] - size + 1 :]
            rows, starts = (grams[..., :-1] == tail).all(-1).nonzero(as_tuple=True)
            logits[rows, grams[rows, starts, -1]] = -math.inf

    def _forbid_earlier_runs(self, logits: Tensor, hypotheses: list[Hypothesis]) -> None:
        for row, (prompt, tokens, _) in enumerate(hypotheses):
            opening = tuple(tokens[max(0, len(tokens) - self.decoding.no_repeat_earlier + 1) :])
            if endings := self._said[prompt].get(opening):
                logits[row, self.stack.head_rows[endings]] = -math.inf

    def _sample(self, logits: Tensor, hypotheses: list[Hypothesis], step: int) -> list[int]:
        decoding, places = self.decoding, None
        if decoding.top_k or decoding.top_p < 1:
            logits, places = logits.topk(min(decoding.top_k or logits.shape[1], logits.shape[1]))
        probabilities = (logits / decoding.temperature).softmax(-1)
        if decoding.top_p < 1:
            probabilities = probabilities * (
                probabilities.cumsum(-1) - probabilities < decoding.top_p
            )
        reach = probabilities.cumsum(-1)
        keys = self._keys[[hypothesis.prompt for hypothesis in hypotheses]]
        draws = torch.from_numpy(1 - uniform(keys, decoding.seed, step)).to(reach)
        chosen = torch.searchsorted(reach, draws[:, None] * reach[:, -1:])
        return (chosen if places is None else places.gather(1, chosen)).flatten().tolist()

    def _rank(self, hypothesis: Hypothesis) -> float:
        return -hypothesis.score / math.pow(
            (5 + len(hypothesis.tokens)) / 6, self.decoding.length_penalty
        )


def _endings(turns: Sequence[Ints], size: int) -> dict[tuple[int, ...], list[int]]:
    """The last tokens of the turns' runs of this size, by the tokens before them."""
    endings: dict[tuple[int, ...], list[int]] = {}
    for tokens in (turn.tolist() for turn in turns):
        for end in range(size - 1, len(tokens)):
            endings.setdefault(tuple(tokens[end - size + 1 : end]), []).append(tokens[end])
    return endings


def _filling_gaps(grown: list[tuple[int, Hypothesis]]) -> list[tuple[int, Hypothesis]]:
    """The last rows take the places of finished ones, so that the cache moves few."""
    staying, last = dict(grown), reversed(grown)
    return [(row, staying[row]) if row in staying else next(last) for row in range(len(grown))]


def cached_tokens(stack: Backbone) -> int:
    """How many tokens' keys and values a cache may hold."""
    return _CACHED_NUMBERS[stack.slot.device.type] // (
        2 * stack.config.num_layers * stack.config.kv_size
    )


def _argmax(logits: Tensor) -> list[int]:
    """On a CPU, NumPy's is several times as fast."""
    places: list[int] = (logits.numpy() if logits.is_cpu else logits).argmax(-1).tolist()
    return places

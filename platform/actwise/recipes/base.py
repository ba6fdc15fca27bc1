"""What the trainer needs from a method. As it stands, it is a plain model of replies."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from actwise.batches.layouts import LAYOUTS, READS, Excerpt, Piece, Views
from actwise.batches.packing import Pack, Passage, fill, length, pack
from actwise.corpus.text.spelling import respaced
from actwise.model.cache import Cached
from actwise.model.decoding import Decoding, Search, cached_tokens
from actwise.model.devices import granule, to_device
from actwise.model.prefixes import PrefixCache
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.model.weights import from_transformers
from actwise.recipes.step import Compute, Method, MicroBatch, Step
from actwise.shards.turn import ASSISTANT, USER, Ints, Turn

if TYPE_CHECKING:
    from actwise.batches.sampling import Split

_SCORED_AT_ONCE = 64
_UNSEEN_COUNT, _PRIOR_POWER = 0.1, 0.5
"""The prior is flattened, since a context often calls for a rare word."""
States = dict[str, Tensor]
Counts = dict[str, int]
REPLIES = Views(act=False)


@dataclass
class Labels:
    labels: Any
    """[reply rows]"""


class Recipe(nn.Module):
    """A method's sequences, heads and losses.

    `sums` returns sums, never means: the trainer divides each by its count over the global batch.
    It returns the same names on every call, and `targets` the same counts.
    """

    losses: ClassVar[tuple[str, ...]] = ("generation",)
    """The sums that are trained on. Any others are only logged."""
    reads: ClassVar[tuple[str, ...]] = READS
    decoding = Decoding()
    explores = False
    """Whether a step starts with `explore`."""
    grounding: ClassVar[tuple[str, ...]] = ()
    """Which of a turn's `persona` and `knowledge` it reads."""

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__()
        self.spec, self.options, self.tokenizer = spec, spec.options, tokenizer
        self.method = method or Method()
        given = self.method.weights
        self.weights = {name: given.get(name, given.get("own", 1.0)) for name in self.losses}
        self.layout = LAYOUTS[spec.layout](spec.bos, spec.eos, spec.limits)
        self.stack = Stack(spec)
        self._prefixes: PrefixCache | None = None

    # Training

    def views(self, training: bool) -> Views:
        """The outputs that training, or scoring, reads."""
        return REPLIES

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        return self.layout.pieces(excerpt, views)

    def training_pieces(self, excerpts: Sequence[Excerpt], progress: float) -> list[Piece]:
        """Further sequences, which only training reads."""
        return []

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        """A dataclass of what the losses compare with, and the counts that divide them."""
        labels = self.labels(pieces if views.reply else [])
        return Labels(labels), {"generation": len(labels)}

    def added(self, pack: Pack[Tensor]) -> Tensor | None:
        """A further input vector for each row."""
        return None

    def states(self, batch: MicroBatch) -> States:
        states: States = self.stack(batch.pack, self.rate, self.added(batch.pack))
        return states

    def sums(self, states: States, targets: Any) -> dict[str, Tensor]:
        return {"generation": self.stack.summed_nll(states["reply"], targets.labels)}

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        """Held-out figures from the totals of a pass. One with nothing to score is None."""
        nll = ratio(sums["generation"], counts["generation"])
        return {"token_nll": nll, "perplexity": perplexity(nll)}

    def explore(
        self, excerpts: list[Excerpt], step: Step
    ) -> tuple[list[Excerpt], dict[str, float]]:
        """Fill in what the model itself must supply for a step. Also returns figures to log."""
        raise NotImplementedError

    def memory(self) -> dict[str, Tensor]:
        """What a checkpoint must hold beside the weights. It is the same on every rank."""
        return {}

    def remember(self, memory: Mapping[str, Tensor]) -> None:
        pass

    def watched(self) -> dict[str, nn.Module]:
        """Parts whose own gradient norm is logged."""
        return {}

    def prepare(self, train: Split) -> None:
        """A first stage before step 1, after `start_from`. Every rank runs it alike."""

    def start_from(self, stored: Mapping[str, Tensor]) -> None:
        """Take what fits of a Transformers model's weights, or of another recipe's."""
        if "stack.tokens.weight" not in stored:
            first = self.tokenizer and self.tokenizer.token_to_id("[CLS]")
            weights = from_transformers(self.stack, stored, first or self.spec.bos)
            stored = {f"stack.{name}": tensor for name, tensor in weights.items()}
        if not self.options.get("inherits_acts", True):
            stored = {name: t for name, t in stored.items() if not name.startswith("act_head.")}
        for name, weight in self.named_parameters():
            if name in stored and stored[name].shape[1:] == weight.shape[1:]:
                weight.data[: len(stored[name])] = stored[name][: len(weight)]
        if (prior := stored.get("stack.token_prior")) is not None:
            self.stack.token_prior.fill_(prior.min())[: len(prior)] = prior
        self.fill_new_tokens(self.stack.tokens.weight.data, len(stored["stack.tokens.weight"]))
        for name, other in self.named_children():
            if isinstance(other, Stack) and f"{name}.slot" not in stored:
                other.start_as(self.stack)

    def set_token_prior(self, counts: Ints) -> None:
        """An earlier run's frequencies count as much as these, so that its words stay in reach."""

        smoothed = torch.from_numpy(counts + _UNSEEN_COUNT).float()
        prior = (smoothed / smoothed.sum()).log() * _PRIOR_POWER
        if self.stack.token_prior.any():
            prior = prior.logaddexp(self.stack.token_prior) - math.log(2)
        for stack in self.children():
            if isinstance(stack, Stack):
                stack.token_prior.copy_(prior)

    def fill_new_tokens(self, table: Tensor, known: int) -> None:
        table[known:] += table[:known].mean(0)

    # Use

    @torch.no_grad()
    def respond(self, excerpts: Sequence[Excerpt], decoding: Decoding) -> list[list[int]]:
        """The reply that each excerpt ends with, written anew."""
        found = self.continued(self.prompts(excerpts), self.search(decoding), keys_of(excerpts))
        return [best for best, *_ in found]

    def fit(self, excerpts: Sequence[Excerpt]) -> Tensor:
        """How well each excerpt's one reply fits: its mean log-probability."""
        pieces = self.pieces_of(excerpts, REPLIES)
        states = self.states(self.collate(pieces, REPLIES, Compute(self.device), 0.0))
        totals, sizes = self.log_probs(self.stack, pieces, states)
        return totals / sizes

    def logits(self, batch: MicroBatch) -> Tensor:
        """[reply rows, vocabulary]"""
        return self.states(batch)["reply"] @ self.stack.tokens.weight.T + self.stack.token_prior

    def act_logits(self, states: Mapping[str, Tensor]) -> Tensor:
        """[replies, acts], for a recipe whose views have acts."""
        logits: Tensor = self.get_submodule("act_head")(states["act"])
        return logits

    def prompts(self, excerpts: Sequence[Excerpt]) -> list[Passage]:
        return [p.passages[0] for p in self.pieces_of(list(map(unwritten, excerpts)), REPLIES)]

    def search(self, decoding: Decoding, **changes: Any) -> Search:
        decoding = decoding.changed(max_tokens=decoding.max_tokens or self.spec.limits.utterance)
        return dataclasses.replace(
            Search(self.stack, decoding, self.layout.eos, self.banned), **changes
        )

    def continued(
        self, prompts: Sequence[Passage], search: Search, keys: Sequence[int]
    ) -> list[list[list[int]]]:
        def start(chosen: list[int], room: int) -> Cached:
            some = [prompts[at] for at in chosen]
            prefixes = self._prefixes if search.stack is self.stack else None
            return Cached(search.stack, some, room, self.added, prefixes=prefixes)

        used = [prompt[-1].first_position + len(prompt[-1].tokens) for prompt in prompts]
        rooms = [self.spec.shape.positions - positions for positions in used]
        return search.run(start, list(map(length, prompts)), keys, rooms)

    @contextlib.contextmanager
    def caching_prefixes(self) -> Iterator[PrefixCache]:
        """Prompts then reuse earlier ones' keys and values, so the weights must not change."""
        self._prefixes = PrefixCache(cached_tokens(self.stack))
        try:
            yield self._prefixes
        finally:
            self._prefixes = None

    @functools.cached_property
    def banned(self) -> list[int]:
        """Tokens that are no part of any reply, such as [UNK]."""
        if self.tokenizer is None:
            return [self.spec.bos]
        added = self.tokenizer.get_added_tokens_decoder()
        beyond = range(self.tokenizer.get_vocab_size(), self.spec.shape.vocabulary)
        return [self.spec.bos, *beyond, *(token for token in added if added[token].special)]

    def text(self, tokens: Sequence[int] | Ints) -> str:
        assert self.tokenizer
        text: str = self.tokenizer.decode(list(map(int, tokens)))
        return respaced(text.removeprefix("##")) if self.stack.is_bert else text.strip()

    # Parts for recipes

    @property
    def device(self) -> torch.device:
        return self.stack.slot.device

    @property
    def rate(self) -> float:
        return self.method.dropout if self.training else 0.0

    def labels(self, pieces: Sequence[Piece]) -> Ints:
        return joined([self.layout.labels(turn.tokens) for p in pieces for turn in p.replies])

    def pieces_of(self, excerpts: Sequence[Excerpt], views: Views) -> list[Piece]:
        return [piece for excerpt in excerpts for piece in self.pieces(excerpt, views)]

    def packed(self, passages: Sequence[Passage]) -> Pack[Tensor]:
        packed: Pack[Tensor] = to_device(
            pack(passages, self.reads, granule(self.device)), self.device
        )
        return packed

    def read(self, pieces: Sequence[Piece], stack: Stack | None = None) -> States:
        """The states of the pieces' rows, in the pieces' order."""
        packed = self.packed([passage for piece in pieces for passage in piece.passages])
        states: States = (stack or self.stack)(packed, self.rate, self.added(packed))
        return states

    def log_probs(
        self, stack: Stack, pieces: Sequence[Piece], states: States | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each reply's total log-probability, and its number of tokens."""
        labels = to_device(self.labels(pieces), self.device)
        sizes = [len(self.layout.labels(turn.tokens)) for p in pieces for turn in p.replies]
        nll = stack.token_nll((states or self.read(pieces, stack))["reply"], labels)
        return -by_run(nll, sizes), nll.new_tensor(sizes)

    # What the trainer calls

    def forward(self, batch: MicroBatch, precision: str = "fp32") -> dict[str, Tensor]:
        with torch.autocast(batch.pack.tokens.device.type, torch.bfloat16, precision == "bf16"):
            return self.sums(self.states(batch), batch.targets)

    def micro_batches(
        self,
        excerpts: Sequence[Excerpt],
        compute: Compute,
        training: bool = True,
        progress: float = 0.0,
    ) -> list[MicroBatch]:
        """`progress` is the share of the run that is done, this step included."""
        views = self.views(training)
        pieces = self.pieces_of(excerpts, views)
        pieces += self.training_pieces(excerpts, progress) if training else []
        groups = fill(pieces, Piece.rows, compute.micro_tokens)
        return [self.collate(group, views, compute, progress) for group in groups]

    def collate(
        self, pieces: Sequence[Piece], views: Views, compute: Compute, progress: float
    ) -> MicroBatch:
        passages = [passage for piece in pieces for passage in piece.passages]
        packed = to_device(pack(passages, self.reads, granule(compute.device)), compute.device)
        targets, counts = self.targets(pieces, views, progress)
        flops = self.stack.flops(
            packed, sum(packed.read_counts.get(n, 0) for n in ("reply", "state"))
        )
        counts |= {
            "examples": sum(turn.is_reply for piece in pieces for turn in piece.replies),
            "tokens": (rows := sum(map(Piece.rows, pieces))),
            "flops": flops * rows // len(packed.tokens),  # An estimate, where other stacks run.
        }
        return MicroBatch(packed, to_device(targets, compute.device), counts)

    def idle_batch(self, compute: Compute) -> MicroBatch:
        """The least work that runs every module, for a rank that must keep step with others."""
        token = np.array([self.spec.eos])
        excerpt = Excerpt([Turn(token, USER), Turn(token, ASSISTANT, True)], [1], {1: token})
        return self.micro_batches([excerpt], compute, training=False)[0]

    def objective(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> Any:
        return sum(sums[name] * (self.weights[name] / max(counts[name], 1)) for name in self.losses)


def with_reply(excerpt: Excerpt, tokens: Sequence[int] | Ints) -> Excerpt:
    """The excerpt up to its last reply, which becomes these tokens."""
    at = excerpt.replies[-1]
    reply = excerpt.turns[at]._replace(tokens=np.array(tokens, np.int64))
    return excerpt._replace(turns=[*excerpt.turns[:at], reply], replies=[at])


def unwritten(excerpt: Excerpt) -> Excerpt:
    return with_reply(excerpt, [])


def one_by_one(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    return [e._replace(replies=[at]) for e in excerpts for at in e.replies]


def keys_of(excerpts: Sequence[Excerpt], copies: int = 1) -> list[int]:
    """What the random draws for each excerpt's last reply, and each copy of it, depend on."""
    keys = [e.dialog << 16 | e.first_turn + e.replies[-1] for e in excerpts]
    return [copy << 54 | key for key in keys for copy in range(copies)]


def best_of(
    candidates: Sequence[Sequence[list[int]]],
    excerpts: Sequence[Excerpt],
    score: Callable[[Sequence[Excerpt]], Tensor],
) -> list[list[int]]:
    """Each excerpt's candidate with the highest score."""
    distinct = [list(dict.fromkeys(map(tuple, some))) for some in candidates]
    tried = [with_reply(e, c) for e, some in zip(excerpts, distinct) if len(some) > 1 for c in some]
    scores = iter(in_runs(score, tried))
    return [
        list(max(some, key=lambda _: next(scores)) if len(some) > 1 else some[0])
        for some in distinct
    ]


def in_runs(score: Callable[[Sequence[Excerpt]], Tensor], excerpts: Sequence[Excerpt]) -> list[Any]:
    """A row for each excerpt, with only a few in memory at once."""
    starts = range(0, len(excerpts), _SCORED_AT_ONCE)
    return [row for at in starts for row in score(excerpts[at : at + _SCORED_AT_ONCE]).tolist()]


def joined(parts: Sequence[Any]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *parts]).astype(np.int64)


def by_run(values: Tensor, sizes: Sequence[int] | Tensor) -> Tensor:
    """The sums of consecutive runs."""
    counts = torch.as_tensor(sizes, dtype=torch.int64, device=values.device)
    runs = torch.repeat_interleave(counts, output_size=len(values))
    return values.new_zeros(len(counts)).index_add(0, runs, values)


def ratio(total: Any, count: Any) -> float | None:
    return float(total / count) if count else None


def perplexity(nll: float | None) -> float | None:
    return None if nll is None else math.exp(min(nll, 700))

"""What the trainer needs from a method. As it stands, it is a plain model of replies."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordPiece
from torch import Tensor, nn

from actwise.batches.layouts import OUTPUT_NAMES, Example, Piece, Views
from actwise.batches.packing import Pack, Segment, TokenSequence, length, pack
from actwise.corpus.text.spelling import respaced, with_wide_punctuation
from actwise.errors import Damaged
from actwise.generation.cache import DecodingState
from actwise.generation.prefixes import PrefixCache
from actwise.generation.search import Search, cached_tokens
from actwise.generation.settings import Decoding
from actwise.model.backbone import Backbone, copy_fitting
from actwise.model.hardware.devices import padding_multiple, to_device
from actwise.model.hardware.kernels import Kernels
from actwise.model.lora import plain_name
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.settings import RecipeSettings
from actwise.recipes.step import Method, MicroBatch, Step, Targets
from actwise.shards.turn import Ints

if TYPE_CHECKING:
    from actwise.batches.sampling import Split

_SCORED_AT_ONCE = 64
_UNSEEN_COUNT, _PRIOR_POWER = 0.1, 0.5
"""The token prior is flattened, since a context often calls for a rare word."""
States = dict[str, Tensor]
Counts = dict[str, int]
REPLIES = Views(act=False)


class Recipe[TargetsT: Targets = Any](nn.Module):
    """A method's sequences, heads and losses.

    A step calls `pieces` to encode examples, `targets` for their labels, `states` to run the
    backbone, and `sums` for the losses. Those are sums, never means: the trainer divides each by
    its count over the global batch. `sums` and `targets` return the same names on every call.
    """

    Settings: ClassVar[type[RecipeSettings]] = RecipeSettings
    losses: ClassVar[tuple[str, ...]] = ("generation",)
    """The sums that are trained on: by default those of `Settings`. Any others are only logged."""
    output_names: ClassVar[tuple[str, ...]] = OUTPUT_NAMES
    decoding = Decoding()
    explores = False
    """Whether a step starts with `explore`."""
    grounding: ClassVar[tuple[str, ...]] = ()
    """Which of a turn's `persona` and `knowledge` it reads."""
    on_token: Callable[[int, list[int]], None] | None = None
    """While set, searches tell it each example's tokens as they grow."""
    collating_for: torch.device | None = None
    """In a collator's copy without weights: the model's device."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "Settings" in vars(cls) and "losses" not in vars(cls):
            cls.losses = tuple(cls.Settings.losses)

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__()
        self.spec, self.method, self.tokenizer = spec, method or Method(), tokenizer
        self.weights = {name: self.method.weights.get(name, 1.0) for name in self.losses}
        self.settings = self.Settings.of(spec.options, self.weights)
        self.layout = spec.make_layout()
        self.stack = self.new_backbone()
        self._prefixes: PrefixCache | None = None

    # Making a batch. These may run in another process, so they read no weights.

    def views(self, training: bool) -> Views:
        """The outputs that training, or scoring, reads."""
        return REPLIES

    def augment(
        self, examples: Sequence[Example], training: bool, progress: float
    ) -> Sequence[Example]:
        return examples

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        return self.layout.pieces(example, views)

    def training_pieces(self, examples: Sequence[Example], progress: float) -> list[Piece]:
        """Further sequences, which only training reads."""
        return []

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[TargetsT, Counts]:
        """A dataclass of what the losses compare with, and the counts that divide them."""
        labels = torch.from_numpy(self.labels(pieces if views.reply else []))
        return cast(TargetsT, Targets(labels)), {"generation": len(labels)}

    # The forward pass

    def added(self, pack: Pack[Tensor]) -> Tensor | None:
        """A further input vector for each token."""
        return None

    def states(self, batch: MicroBatch[TargetsT]) -> States:
        states: States = self.stack(batch.pack, self.dropout_rate, self.added(batch.pack))
        return states

    def sums(self, states: States, targets: TargetsT) -> dict[str, Tensor]:
        return {"generation": self.stack.summed_nll(states["reply"], targets.labels)}

    def forward(self, batch: MicroBatch[TargetsT], precision: str = "fp32") -> dict[str, Tensor]:
        with torch.autocast(batch.pack.tokens.device.type, torch.bfloat16, precision == "bf16"):
            return self.sums(self.states(batch), batch.targets)

    def objective(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> Any:
        return sum(sums[name] * (self.weights[name] / max(counts[name], 1)) for name in self.losses)

    # Around the steps

    def start_from(self, stored: Mapping[str, Tensor]) -> None:
        """Take what fits of a Transformers model's weights, or of another recipe's."""
        if "stack.slot" not in stored:
            first = self.tokenizer and self.tokenizer.token_to_id("[CLS]")
            weights = self.stack.pretrained_weights(stored, first or self.spec.bos)
            stored = {f"stack.{name}": tensor for name, tensor in weights.items()}
        if not self.settings.inherits_acts:
            stored = {name: t for name, t in stored.items() if not name.startswith("act_head.")}
        backbones = self.backbones()
        heads = {n: w for n, w in self.named_parameters() if n.partition(".")[0] not in backbones}
        copy_fitting(heads, stored)
        self.stack.take(_within(stored, "stack"))
        if (prior := stored.get("stack.token_prior")) is not None:
            self.stack.token_prior.fill_(prior.min())[: len(prior)] = prior
        for table in self.stack.tables():
            self.fill_new_tokens(table.data, len(stored[f"stack.{self.spec.config.table_name}"]))
        first_stack = {plain_name(name): t for name, t in self.stack.state_dict().items()}
        for name, other in backbones.items():
            if other is not self.stack:
                is_stored = f"{name}.slot" in stored and not self.spec.config.lora_rank
                other.take(_within(stored, name) if is_stored else first_stack)
                other.token_prior.copy_(self.stack.token_prior)

    def load_weights(self, stored: Mapping[str, Tensor]) -> None:
        """Point to a whole model's tensors, without copying them."""
        weights = dict(self.named_parameters())
        for name, weight in weights.items():
            if name not in stored or stored[name].shape != weight.shape:
                raise Damaged(f"The model's {name} is missing, or has another shape than its spec.")
            weight.data = stored[name]
        self.load_state_dict({n: t for n, t in stored.items() if n not in weights}, strict=False)

    def fill_new_tokens(self, table: Tensor, known: int) -> None:
        table[known:] += table[:known].mean(0)

    def set_token_prior(self, counts: Ints) -> None:
        """An earlier run's frequencies count as much as these, so that its words stay in reach."""
        smoothed = torch.from_numpy(counts + _UNSEEN_COUNT).float()
        prior = (smoothed / smoothed.sum()).log() * _PRIOR_POWER
        if self.stack.token_prior.any():
            prior = prior.logaddexp(self.stack.token_prior) - math.log(2)
        for backbone in self.backbones().values():
            backbone.token_prior.copy_(prior)

    def prepare(self, train: Split) -> None:
        """A first stage before step 1, after `start_from`. Every rank runs it alike."""

    def explore(
        self, examples: list[Example], step: Step
    ) -> tuple[list[Example], dict[str, float]]:
        """Fill in what the model itself must supply for a step. Also returns metrics to log."""
        raise NotImplementedError

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        """Held-out metrics from the totals of a pass. One with nothing to score is None."""
        nll = ratio(sums["generation"], counts["generation"])
        return {"token_nll": nll, "perplexity": perplexity(nll)}

    def split_scores(self, split: Split, in_detail: bool = False) -> dict[str, Any]:
        """Held-out metrics that need no forward pass. `evaluate` asks for the details."""
        return {}

    def memory(self) -> dict[str, Tensor]:
        """What a checkpoint must hold beside the weights. It is the same on every rank."""
        return {}

    def remember(self, memory: Mapping[str, Tensor]) -> None:
        pass

    def watched(self) -> dict[str, nn.Module]:
        """Parts whose own gradient norm is logged."""
        return {}

    # Inference

    @torch.no_grad()
    def respond(self, examples: Sequence[Example], decoding: Decoding) -> list[list[int]]:
        """The reply that each example ends with, written anew."""
        search = self.reply_search(decoding, examples)
        found = self.generate(self.prompts(examples), search, random_keys(examples))
        return [best for best, *_ in found]

    def fit(self, examples: Sequence[Example]) -> Tensor:
        """How well each example's one reply fits: its mean log-probability."""
        pieces = self.pieces_of(examples, REPLIES)
        states = self.states(self.collate(pieces, REPLIES))
        totals, sizes = self.log_probs(self.stack, pieces, states)
        return totals / sizes

    def logits(self, batch: MicroBatch[TargetsT]) -> Tensor:
        """[reply tokens, vocabulary]"""
        return self.states(batch)["reply"] @ self.stack.output_table().T + self.stack.token_prior

    def act_logits(self, states: Mapping[str, Tensor]) -> Tensor:
        """[replies, acts], for a recipe whose views have acts."""
        logits: Tensor = self.get_submodule("act_head")(states["act"])
        return logits

    def prompts(self, examples: Sequence[Example]) -> list[TokenSequence]:
        pieces = self.pieces_of(list(map(without_reply, examples)), REPLIES)
        return [piece.sequences[0] for piece in pieces]

    def search(self, decoding: Decoding, **changes: Any) -> Search:
        decoding = decoding.changed(max_tokens=decoding.max_tokens or self.spec.limits.utterance)
        search = Search(
            self.stack, decoding, self.layout.eos, self.suppressed_tokens, on_token=self.on_token
        )
        return dataclasses.replace(search, **changes)

    def reply_search(
        self, decoding: Decoding, examples: Sequence[Example], copies: int = 1
    ) -> Search:
        """For so many prompts of each example."""
        said = [turns for turns in map(_own_earlier_turns, examples) for _ in range(copies)]
        return self.search(decoding, earlier_turns=said)

    def generate(
        self, prompts: Sequence[TokenSequence], search: Search, keys: Sequence[int]
    ) -> list[list[list[int]]]:
        """Each prompt's continuations, best first."""

        def start(chosen: list[int], max_new_tokens: int) -> DecodingState:
            some = [prompts[at] for at in chosen]
            prefixes = self._prefixes if search.stack is self.stack else None
            return DecodingState(search.stack, some, max_new_tokens, self.added, prefixes=prefixes)

        used = [prompt[-1].first_position + len(prompt[-1].tokens) for prompt in prompts]
        limits = [self.spec.config.max_positions - positions for positions in used]
        return search.run(start, list(map(length, prompts)), keys, limits)

    @contextlib.contextmanager
    def caching_prefixes(self) -> Iterator[PrefixCache]:
        """Prompts then reuse earlier ones' keys and values, so the weights must not change."""
        self._prefixes = PrefixCache(cached_tokens(self.stack))
        try:
            yield self._prefixes
        finally:
            self._prefixes = None

    @functools.cached_property
    def suppressed_tokens(self) -> list[int]:
        """Those that are no part of any reply, such as [UNK]."""
        if self.tokenizer is None:
            return [self.spec.bos]
        added = self.tokenizer.get_added_tokens_decoder()
        beyond = range(self.tokenizer.get_vocab_size(), self.spec.config.vocab_size)
        return [self.spec.bos, *beyond, *(token for token in added if added[token].special)]

    def text(self, tokens: Sequence[int] | Ints) -> str:
        assert self.tokenizer
        text: str = self.tokenizer.decode(list(map(int, tokens)))
        if isinstance(self.tokenizer.model, WordPiece):
            return respaced(text.removeprefix("##"))
        return (with_wide_punctuation(text) if self._narrows_punctuation else text).strip()

    @functools.cached_property
    def _narrows_punctuation(self) -> bool:
        normalizer = self.tokenizer and self.tokenizer.normalizer
        return bool(normalizer and normalizer.normalize_str("，") == ",")

    # Helpers for recipes

    @property
    def device(self) -> torch.device:
        """Where batches go. Asking a weight would make ZeRO 3 gather it, on the loader's thread."""
        return torch.device("cpu") if self.collating_for else self.stack.token_prior.device

    @property
    def padding_multiple(self) -> int:
        return padding_multiple(self.collating_for or self.device, self.spec.config.is_deep)

    @property
    def dropout_rate(self) -> float:
        return self.method.dropout if self.training else 0.0

    def use_kernels(self, kernels: Kernels) -> None:
        for backbone in self.backbones().values():
            backbone.training_kernels = kernels

    def new_backbone(self) -> Backbone:
        """One that the recipe keeps beside `stack` starts as a copy of it.

        Under LoRA it is a second adapter on the same frozen weights.
        """
        if not self.spec.config.transformers:
            return Stack(self.spec)
        from actwise.model.transformers_backbone import new_transformers_backbone

        backbone = new_transformers_backbone(self.spec)
        if isinstance(first := getattr(self, "stack", None), type(backbone)):
            backbone.share_frozen_weights(first)
        return backbone

    def backbones(self) -> dict[str, Backbone]:
        return {name: part for name, part in self.named_children() if isinstance(part, Backbone)}

    def labels(self, pieces: Sequence[Piece]) -> Ints:
        return joined([self.layout.labels(turn.tokens) for p in pieces for turn in p.replies])

    def pieces_of(self, examples: Sequence[Example], views: Views) -> list[Piece]:
        return [piece for example in examples for piece in self.pieces(example, views)]

    def packed(self, sequences: Sequence[TokenSequence]) -> Pack[Tensor]:
        """Without sequences, a pack of one token that gives no states. Running that on a rank
        with nothing to do keeps the ranks' backward passes alike, as ZeRO 2 and 3 need."""
        names = self.output_names if sequences else (*self.output_names, "idle")
        sequences = sequences or [[Segment(np.array([self.spec.eos]), output="idle")]]
        packed = pack(sequences, names, self.padding_multiple)
        return cast(Pack[Tensor], to_device(packed, self.device))

    def collate(
        self, pieces: Sequence[Piece], views: Views, progress: float = 0.0
    ) -> MicroBatch[TargetsT]:
        packed = self.packed([sequence for piece in pieces for sequence in piece.sequences])
        targets, counts = self.targets(pieces, views, progress)
        replies = sum(turn.is_reply for piece in pieces for turn in piece.replies)
        other_tokens = sum(piece.other_tokens for piece in pieces)
        sizes = {"examples": replies, "tokens": len(packed.tokens) + other_tokens}
        return MicroBatch(packed, to_device(targets, self.device), counts | sizes)

    def encode(self, pieces: Sequence[Piece], backbone: Backbone | None = None) -> States:
        """The states of the pieces' output tokens, in the pieces' order."""
        packed = self.packed([sequence for piece in pieces for sequence in piece.sequences])
        states: States = (backbone or self.stack)(packed, self.dropout_rate, self.added(packed))
        return states

    def log_probs(
        self, backbone: Backbone, pieces: Sequence[Piece], states: States | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each reply's total log-probability, and its number of tokens."""
        labels = to_device(self.labels(pieces), self.device)
        sizes = [len(self.layout.labels(turn.tokens)) for p in pieces for turn in p.replies]
        nll = backbone.token_nll((states or self.encode(pieces, backbone))["reply"], labels)
        return -segment_sums(nll, sizes), nll.new_tensor(sizes)


def _within(stored: Mapping[str, Tensor], module: str) -> dict[str, Tensor]:
    prefix = f"{module}."
    return {name.removeprefix(prefix): t for name, t in stored.items() if name.startswith(prefix)}


def _own_earlier_turns(example: Example) -> list[Ints]:
    *history, reply = example.turns[: example.replies[-1] + 1]
    return [turn.tokens for turn in history if turn.speaker == reply.speaker]


def with_reply(example: Example, tokens: Sequence[int] | Ints) -> Example:
    """The example up to its last reply, which becomes these tokens."""
    at = example.replies[-1]
    reply = example.turns[at]._replace(tokens=np.array(tokens, np.int64))
    return example._replace(turns=[*example.turns[:at], reply], replies=[at])


def without_reply(example: Example) -> Example:
    return with_reply(example, [])


def split_replies(examples: Sequence[Example]) -> list[Example]:
    return [e._replace(replies=[at]) for e in examples for at in e.replies]


def random_keys(examples: Sequence[Example], copies: int = 1) -> list[int]:
    """What the random draws for each example's last reply, and each copy of it, depend on."""
    keys = [e.dialog << 16 | e.first_turn + e.replies[-1] for e in examples]
    return [copy << 54 | key for key in keys for copy in range(copies)]


def best_of(
    candidates: Sequence[Sequence[list[int]]],
    examples: Sequence[Example],
    score: Callable[[Sequence[Example]], Tensor],
) -> list[list[int]]:
    """Each example's candidate with the highest score."""
    distinct = [list(dict.fromkeys(map(tuple, some))) for some in candidates]
    tried = [with_reply(e, c) for e, some in zip(examples, distinct) if len(some) > 1 for c in some]
    scores = iter(in_batches(score, tried))
    return [
        list(max(some, key=lambda _: next(scores)) if len(some) > 1 else some[0])
        for some in distinct
    ]


def in_batches(
    score: Callable[[Sequence[Example]], Tensor], examples: Sequence[Example]
) -> list[Any]:
    """A row for each example, with only a few in memory at once."""
    starts = range(0, len(examples), _SCORED_AT_ONCE)
    return [row for at in starts for row in score(examples[at : at + _SCORED_AT_ONCE]).tolist()]


def joined(parts: Sequence[Any]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *parts]).astype(np.int64)


def segment_sums(values: Tensor, sizes: Sequence[int] | Tensor) -> Tensor:
    """The sums of consecutive runs."""
    counts = torch.as_tensor(sizes, dtype=torch.int64, device=values.device)
    runs = torch.repeat_interleave(counts, output_size=len(values))
    return values.new_zeros(len(counts)).index_add(0, runs, values)


def ratio(total: Any, count: Any) -> float | None:
    return float(total / count) if count else None


def perplexity(nll: float | None) -> float | None:
    return None if nll is None else math.exp(min(nll, 700))

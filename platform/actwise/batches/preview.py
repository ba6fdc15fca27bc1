"""Examples decoded back to text, cut as the model sees them."""

from typing import Any

from actwise.batches.layouts import Example, TurnLayout, Views
from actwise.batches.sampling import Split
from actwise.shards.format import SPLITS, TOKENIZER
from actwise.shards.reading import Shards
from actwise.shards.tokenizer import read_tokenizer
from actwise.storage import Location

_ROLES = ("assistant", "user")


def preview(folder: Location, count: int) -> list[dict[str, Any]]:
    shards = Shards([folder])
    with_replies = shards.split[shards.replies > 0]
    if not len(with_replies):
        return []
    split = Split(shards, SPLITS[with_replies.min()])
    tokenizer = read_tokenizer(folder / TOKENIZER)
    picks = list(split.everything.scattered(0, min(count, split.everything.size)))

    def describe(example: Example) -> dict[str, Any]:
        (piece,) = TurnLayout(bos=0, eos=0).pieces(example, Views())
        _slot, *context, reply = piece.sequences[0]
        return {
            "context": [
                f"{_ROLES[turn.role]}: {tokenizer.decode(turn.tokens[:-1].tolist(), False)}"
                for turn in context
            ],
            "reply": tokenizer.decode(reply.tokens[1:].tolist(), False),
            "acts": [shards.manifests[0].acts[act] for act in piece.replies[0].acts],
        }

    return [describe(example) for example in split.read(picks, draw=None)]

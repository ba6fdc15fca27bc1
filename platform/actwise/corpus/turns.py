"""From messages to turns: who speaks, what is speech, and which turns are replies to learn."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, Block, distinct, flags, offsets

ASSISTANTS = frozenset(
    ["assistant", "agent", "bot", "chatbot", "gpt", "chatgpt", "bard", "bing", "model", "ai"]
) | {"sys", "wizard", "operator", "support", "advisor", "representative", "rep", "staff"}
USERS = frozenset(
    ["user", "usr", "human", "customer", "client", "caller", "visitor", "guest", "driver"]
)
NOT_SPEECH = frozenset(
    ["system", "developer", "tool", "function", "function_call", "function_response", "tool_call"]
) | {"tool_response", "tool_result", "observation", "ipython", "action", "event"}


@dataclass(frozen=True)
class Turns:
    """A block's turns, dialog after dialog."""

    sizes: Array
    owners: Array
    text: pa.Array
    speaker: Array
    """0 for the assistant and 1 for the user. Peers are numbered as they first speak."""
    is_reply: Array
    of_message: Array
    """The turn that each message went into."""

    def count(self, wanted: Array) -> Array:
        """How many of these turns each dialog has."""
        return np.bincount(self.owners[wanted], minlength=len(self.sizes))


def plain_speakers(column: pa.Array) -> tuple[list[str], Array]:
    return distinct(pc.utf8_lower(pc.utf8_trim_whitespace(column)))


def assistant_names(extra: Sequence[str]) -> frozenset[str]:
    return ASSISTANTS | {name.strip().lower() for name in extra}


def speech(block: Block, assistants: Collection[str]) -> tuple[Block, dict[str, int]]:
    """The block's spoken messages, trimmed, and a count of the others."""
    names, speakers = plain_speakers(block.messages["speaker"])
    is_speech = np.array([name in assistants or name not in NOT_SPEECH for name in names], bool)
    is_speech = is_speech[speakers]
    text = pc.utf8_trim_whitespace(block.messages["text"])
    has_text = pc.binary_length(text).to_numpy() > 0
    trimmed = Block(block.dialogs, block.sizes, block.messages.set_column(1, "text", text))
    left_out = {"not_speech": int((~is_speech).sum()), "empty": int((is_speech & ~has_text).sum())}
    return trimmed.keeping(is_speech & has_text), left_out


def merge(block: Block, assistants: Collection[str]) -> Turns:
    """One turn for each run of messages by one speaker."""
    names, speakers = plain_speakers(block.messages["speaker"])
    owners, text = block.owners, block.messages["text"]
    opens = np.diff(owners, prepend=-1) != 0
    starts = opens | (np.diff(speakers, prepend=-1) != 0)
    of_message = np.cumsum(starts) - 1
    learn = np.bincount(of_message[flags(block.messages["learn"])], minlength=starts.sum()) > 0
    if not starts.all():
        runs = np.append(np.flatnonzero(starts), len(starts)).astype(np.int32)
        text = pc.binary_join(pa.ListArray.from_arrays(runs, text), " ")
    owners, speakers, opens = owners[starts], speakers[starts], opens[starts]
    sizes = np.bincount(owners, minlength=len(block.sizes))

    def in_dialog(wanted: Array) -> Array:
        return np.repeat(np.bincount(owners[wanted], minlength=len(sizes)) > 0, sizes)

    is_assistant = np.array([name in assistants for name in names], bool)[speakers]
    is_user = np.array([name in USERS for name in names], bool)[speakers]
    has_assistant = in_dialog(is_assistant)
    is_peer = ~has_assistant & ~in_dialog(is_user)
    # Where only the user goes by a usual name, whoever answers is the assistant.
    replies = np.where(has_assistant, is_assistant, ~is_user)
    codes = (~replies).astype(np.uint8)
    if is_peer.any():
        codes[is_peer] = _order_of_entry(owners[is_peer], speakers[is_peer]) % 256
    return Turns(sizes, owners, text, codes, replies & learn & ~opens, of_message)


def transcripts(turns: Turns) -> list[bytes]:
    """Each dialog's text as one string."""
    dialogs = pa.ListArray.from_arrays(offsets(turns.sizes), turns.text)
    texts: list[bytes] = pc.binary_join(dialogs, "\x1f").cast(pa.binary()).to_pylist()
    return texts


def _order_of_entry(owners: Array, speakers: Array) -> Array:
    # Dictionary codes are given in order of first appearance, and a dialog's turns are together.
    entries: Array = pc.dictionary_encode(pa.array(owners << 32 | speakers)).indices.to_numpy()
    order: Array = entries - entries[np.searchsorted(owners, owners)]
    return order

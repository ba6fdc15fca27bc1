"""From messages to turns: what is speech, and which turns are replies to learn."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, Block, distinct, flags, offsets
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.speakers import ASSISTANT, PEER, USER, Speakers, assign_sides, log_sides
from actwise.corpus.text import cleaning, markup
from actwise.corpus.text.roles import PRIVATE_NOTE, SYSTEM_NAMES, SYSTEM_PROMPT, Role, plain_name

DELETED = pa.array(["[deleted]", "[removed]", "(deleted)"])
"""What sites and corpora put in the place of a deleted message."""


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


def speech(block: Block, options: ReadOptions, log: ReadLog) -> Block:
    """The block's spoken messages as plain text, each with its `side` and its `person`."""
    speakers, text = Speakers(block.messages["speaker"], options), block.messages["text"]
    is_speech = speakers.roles != Role.NOT_SPEECH
    changed = 0
    if not options.keep_markup:
        text, changed = markup.plain_text(text, options.keeps_tools)
    text = pc.utf8_trim_whitespace(text)
    lengths = pc.binary_length(text).to_numpy()
    is_deleted = lengths == len("[deleted]")  # The length spares hashing every text.
    is_deleted[is_deleted] = flags(pc.is_in(text.filter(is_deleted), DELETED))
    is_private = np.array([name == PRIVATE_NOTE for name in speakers.names], bool)[speakers.codes]
    log.messages.update(
        read=len(text),
        not_speech=int((~is_speech & ~is_private).sum()),
        empty=int((is_speech & (lengths == 0)).sum()),
    )
    rarer = {"private": is_private.sum(), "deleted": is_deleted.sum(), "markup_removed": changed}
    log.messages.update({reason: int(count) for reason, count in rarer.items() if count})
    _log_speakers(block, speakers, is_speech, options, log)
    if options.mask_contacts:
        text = cleaning.masked(text)

    block = block.with_columns(text=text)
    if not (is_kept := is_speech & (lengths > 0) & ~is_deleted).all():
        block = block.keeping(is_kept)
        speakers = Speakers(block.messages["speaker"], options)
    sides = assign_sides(block, speakers, options)
    log_sides(block, speakers, sides, log)
    # A bot and the agent who takes over from it are one assistant.
    people = np.where(sides == ASSISTANT, -1, speakers.people)
    return block.with_columns(side=pa.array(sides), person=pa.array(people))


def system_prompts(block: Block, options: ReadOptions) -> pa.Array:
    """Each dialog's system messages from before anyone speaks, as one text."""
    speakers = Speakers(block.messages["speaker"], options)
    names = np.array([plain_name(name) for name in speakers.names], object)
    is_speech, owners = speakers.roles != Role.NOT_SPEECH, block.owners
    spoken = np.cumsum(np.append(0, is_speech))
    is_early = spoken[1:] == spoken[offsets(block.sizes)[owners]]
    is_prompt = np.isin(names, SYSTEM_NAMES)[speakers.codes] & is_early
    is_prompt |= (names == plain_name(SYSTEM_PROMPT))[speakers.codes]
    sizes = np.bincount(owners[is_prompt], minlength=len(block.sizes))
    texts = pa.ListArray.from_arrays(offsets(sizes), block.messages["text"].filter(is_prompt))
    return pc.utf8_trim_whitespace(pc.binary_join(texts, "\n\n"))


def merge(block: Block) -> Turns:
    """One turn for each run of messages by one speaker, from the result of `speech`."""
    owners, text = block.owners, block.messages["text"]
    sides, people = block.messages["side"].to_numpy(), block.messages["person"].to_numpy()
    learn = flags(block.messages["learn"]) & (sides != USER)
    opens = np.diff(owners, prepend=-1) != 0
    # A message that is only context must not be learnt as part of its neighbour.
    starts = opens | (np.diff(people, prepend=-2) != 0) | np.diff(learn, prepend=False)
    of_message = np.cumsum(starts) - 1
    if not starts.all():
        runs = np.append(np.flatnonzero(starts), len(starts)).astype(np.int32)
        text = pc.binary_join(pa.ListArray.from_arrays(runs, text), " ")
    owners, people, codes = owners[starts], people[starts], sides[starts]
    if (is_peer := codes == PEER).any():
        codes[is_peer] = _order_of_entry(owners[is_peer], people[is_peer]) % 256
    sizes = np.bincount(owners, minlength=len(block.sizes))
    return Turns(sizes, owners, text, codes, (learn & ~opens)[starts], of_message)


def _log_speakers(
    block: Block, speakers: Speakers, is_speech: Array, options: ReadOptions, log: ReadLog
) -> None:
    """Record the speakers that flags name, and those that are left out as not speech."""
    for flag, given in (("assistant", options.assistant), ("user", options.user)):
        present = set(map(plain_name, speakers.names)) if given else ()
        log.used_flags.update(f"--{flag} {name}" for name in given if plain_name(name) in present)
    if is_speech.all():
        return
    files, file_of_dialog = distinct(block.dialogs["file"])
    pairs = file_of_dialog[block.owners].astype(np.int64) * len(speakers.names) + speakers.codes
    for pair, count in zip(*np.unique(pairs[~is_speech], return_counts=True)):
        file, code = divmod(int(pair), len(speakers.names))
        log.file(files[file]).add_speakers("not speech", {speakers.names[code]: int(count)})


def _order_of_entry(owners: Array, speakers: Array) -> Array:
    # Dictionary codes are given in order of first appearance, and a dialog's turns are together.
    entries: Array = pc.dictionary_encode(pa.array(owners << 32 | speakers)).indices.to_numpy()
    order: Array = entries - entries[np.searchsorted(owners, owners)]
    return order

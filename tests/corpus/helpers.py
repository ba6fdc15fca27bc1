"""Ingests small files with a tokenizer of single bytes, so that shards decode to the exact text."""

import functools
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from actwise.shards.format import SPLITS
from actwise.shards.ingest import ingest
from actwise.shards.options import IngestOptions
from actwise.shards.reading import Shards
from actwise.shards.tokenizer import load_tokenizer
from actwise.storage import Location

CORPORA = Path(__file__).resolve().parents[3] / "shared" / "corpora"


class Result(NamedTuple):
    dialogs: list[list[str]]
    """A turn is its speaker's code, '>' for a reply or else ':', its text, and its [acts]."""
    splits: list[str]
    report: dict


@functools.cache
def _tokenizer_folder():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: at for at, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    folder = tempfile.TemporaryDirectory()
    tokenizer.save(f"{folder.name}/tokenizer.json")
    return folder


def options(**flags):
    return IngestOptions.parse({"tokenizer": _tokenizer_folder().name, "valid_share": 0}, flags)


def read(*sources, **flags):
    with tempfile.TemporaryDirectory() as out:
        ingest([str(source) for source in sources], out, options(**flags))
        return decoded(out)


def decoded(out):
    shards = Shards([Location.of(out)])
    (manifest,), decode = shards.manifests, load_tokenizer(_tokenizer_folder().name).decode

    def shown(turn):
        acts = f" [{' '.join(manifest.acts[act] for act in turn.acts)}]" if turn.acts else ""
        return f"{turn.speaker}{'>' if turn.is_reply else ':'} {decode(turn.tokens.tolist())}{acts}"

    dialogs = [[shown(turn) for turn in shards[at]] for at in range(len(shards))]
    return Result(dialogs, [SPLITS[code] for code in shards.split], manifest.report)


def save(path, content):
    """Text and bytes as they are. Anything else as JSON, or as JSON Lines if the name says so."""
    if not isinstance(content, str | bytes):
        is_lines = path.suffix == ".jsonl"
        content = (
            "".join(json.dumps(r) + "\n" for r in content)
            if is_lines
            else json.dumps(content, indent=1)
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def chat(*texts, acts=None):
    """A user and an assistant in turn. `acts` label the last message."""
    roles = ("user", "assistant")
    messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]
    if acts:
        messages[-1]["acts"] = acts
    return {"messages": messages}


def many_chats(count):
    return [
        chat(f"question {n}", f"answer {n}", "thanks", "bye", acts=["bye"]) for n in range(count)
    ]


def table(folder, *lines):
    return save(folder / "a.csv", "".join(f"{line}\n" for line in lines))

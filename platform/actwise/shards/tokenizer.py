"""Loads the tokenizer of a model, without the seconds that importing Transformers takes."""

import json
from pathlib import Path
from typing import Any

from tokenizers import BertWordPieceTokenizer, Tokenizer

from actwise.errors import UserError
from actwise.redaction import redact
from actwise.shards.format import checksum
from actwise.storage import Location


def load_tokenizer(name_or_folder: str | Path) -> Tokenizer:
    name = str(name_or_folder)
    try:
        return parse_tokenizer(_serialised(name))
    except Exception as error:  # The hub and the tokenizers library raise plain Exceptions too.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            redact(
                f"Cannot load the tokenizer '{name}': {cause.rstrip('.')}. Give a model's name on "
                "the Hugging Face hub, or a folder with its tokenizer.json or vocab.txt."
            )
        ) from None


def read_tokenizer(location: Location) -> Tokenizer:
    try:
        return parse_tokenizer(location.read().decode())
    except Exception as error:
        raise UserError(f"{location} is missing or damaged: {error}") from None


def parse_tokenizer(serialised: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(serialised)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "[SEP]" in an utterance is text.
    return tokenizer


def fingerprint(tokenizer: Tokenizer) -> str:
    """Equal for tokenizers that give the same ids to the same text."""
    spec = json.loads(tokenizer.to_str())
    added = [token for token in spec["added_tokens"] if not token["special"]]
    deciding = [spec["normalizer"], spec["pre_tokenizer"], spec["model"], added]
    return checksum(json.dumps(deciding, sort_keys=True).encode())[:16]


def _serialised(name: str) -> str:
    if whole := find_file(name, "tokenizer.json"):
        return whole.read_text("utf-8")
    settings = find_file(name, "tokenizer_config.json")
    config = json.loads(settings.read_bytes()) if settings else {}
    is_bert = config.get("tokenizer_class", "BertTokenizer") == "BertTokenizer"
    if (
        is_bert
        and not find_file(name, "added_tokens.json")
        and (words := find_file(name, "vocab.txt"))
    ):
        tokenizer = BertWordPieceTokenizer(
            str(words),
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        )
    else:
        tokenizer = transformers_tokenizer(name).backend_tokenizer
    return str(tokenizer.to_str())


def transformers_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    name, revision = split_revision(str(Path(name).expanduser()))
    return AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)


def has_chat_template(name: str) -> bool:
    settings = find_file(name, "tokenizer_config.json")
    is_inline = settings and json.loads(settings.read_bytes()).get("chat_template")
    return bool(is_inline or find_file(name, "chat_template.jinja"))


def split_revision(name: str) -> tuple[str, str | None]:
    repository, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
    return repository, revision or None


def find_file(name: str, file: str) -> Path | None:
    """In a folder, or on the Hugging Face hub, where a name may end in `@REVISION`."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder / file if (folder / file).exists() else None
    from huggingface_hub import hf_hub_download, is_offline_mode, try_to_load_from_cache
    from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

    name, revision = split_revision(name)
    if (cached := try_to_load_from_cache(name, file, revision=revision)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:  # A mirror of the hub answers with a bare 404.
        response = getattr(error.__cause__, "response", None)
        if is_offline_mode() or (response is not None and response.status_code == 404):
            return None
        raise

"""Finds a Transformers model's files, and reads its configuration.

BERT and GPT-2 need no torch here, so that a job starts quickly.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

from actwise.errors import UserError
from actwise.model.spec import WEIGHTS, BackboneConfig
from actwise.shards.tokenizer import find_file

_OPTIONS: dict[str, dict[str, object]] = {
    "bert": {"hidden_act": "gelu", "position_embedding_type": "absolute"},
    "gpt2": {
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    },
    **{kind: {"position_embedding_type": "absolute"} for kind in ("roberta", "xlm-roberta")},
    **{kind: {} for kind in ("distilbert", "mpnet", "modernbert")},
    **{kind: {} for kind in ("llama", "mistral", "qwen2", "qwen3", "smollm3", "gemma")},
    "gemma3_text": {
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
        "use_bidirectional_attention": False,
    },
}
"""The supported models, each with the options that must have the value that actwise implements."""
_ALWAYS = {"quantization_config": None, "auto_map": None, "add_cross_attention": False}
_REFUSED = {
    "gemma2": "its logits are soft-capped, which actwise's attention and LM head do not do",
    "gemma3": "it has a vision tower. Save its language model alone, as gemma3_text",
}
_ENCODERS = ("bert", "roberta", "xlm-roberta", "distilbert", "mpnet", "modernbert")
_SHARD_INDEX = f"{WEIGHTS}.index.json"


def fetch(backbone: str, name: str) -> Path:
    """One file of a local folder, or of a model on the Hugging Face hub."""
    if found := _find(backbone, name):
        return found
    if Path(backbone).expanduser().is_dir():
        raise UserError(f"--backbone {backbone} has no {name}. Save it with `save_pretrained`.")
    raise UserError(f"--backbone {backbone} is not a folder, and the hub has no {name} for it.")


def fetch_weights(backbone: str) -> list[Path]:
    if not _find(backbone, WEIGHTS) and (index := _find(backbone, _SHARD_INDEX)):
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        return [fetch(backbone, name) for name in sorted(names)]
    return [fetch(backbone, WEIGHTS)]


def is_backbone(name: str) -> bool:
    with contextlib.suppress(UserError):
        return bool(read_config(name))
    return False


def read_config(backbone: str, needs_transformers: bool = False) -> BackboneConfig:
    """BERT and GPT-2 get the native stack, which is faster, unless the run `needs_transformers`."""
    config = json.loads(fetch(backbone, "config.json").read_bytes())
    kind = config.get("model_type")
    if kind not in _OPTIONS:
        reason = _REFUSED.get(kind, f"actwise runs only {', '.join(_OPTIONS)}")
        raise UserError(f"--backbone {backbone} is a {kind} model, and {reason}.")
    required = _ALWAYS | _OPTIONS[kind]
    if kind in ("bert", "gpt2"):
        del required["auto_map"]  # Exports have one, for what the recipe adds.
    for name, value in required.items():
        if config.get(name) not in (None, value):
            raise UserError(
                f"--backbone {backbone} has {name}: {json.dumps(config[name]):.80}, and actwise "
                f"runs only {json.dumps(value)}. Choose another backbone."
            )
    if kind in ("bert", "gpt2") and not needs_transformers:
        return _native_config(config)
    return _transformers_config(config)


def _find(backbone: str, name: str) -> Path | None:
    try:
        return find_file(backbone, name)
    except (OSError, ValueError) as error:
        raise UserError(
            f"--backbone {backbone} is not a folder, and its {name} cannot be downloaded: "
            f"{str(error).splitlines()[0]} For a gated or private model, get access on its page "
            "and set HF_TOKEN."
        ) from None


def _native_config(config: dict[str, Any]) -> BackboneConfig:
    if config["model_type"] == "gpt2":
        width = config["n_embd"]
        return BackboneConfig(
            vocab_size=config["vocab_size"],
            hidden_size=width,
            num_layers=config["n_layer"],
            num_heads=config["n_head"],
            intermediate_size=config.get("n_inner") or 4 * width,
            max_positions=config["n_positions"],
            norm_eps=config.get("layer_norm_epsilon", 1e-5),
            family="gpt2",
        )
    return BackboneConfig(
        vocab_size=config["vocab_size"],
        hidden_size=config["hidden_size"],
        num_layers=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        intermediate_size=config["intermediate_size"],
        max_positions=config["max_position_embeddings"],
        norm_eps=config.get("layer_norm_eps", BackboneConfig.norm_eps),
    )


def _transformers_config(given: dict[str, Any]) -> BackboneConfig:
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(**given)
    kind = config.model_type
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    table = model.get_input_embeddings()
    table_name = next(name for name, module in model.named_modules() if module is table)
    first_position = config.pad_token_id + 1 if kind in ("roberta", "xlm-roberta", "mpnet") else 0
    return BackboneConfig(
        vocab_size=config.vocab_size,
        hidden_size=config.hidden_size,
        num_layers=config.num_hidden_layers,
        num_heads=config.num_attention_heads,
        intermediate_size=given.get("intermediate_size") or 4 * config.hidden_size,
        max_positions=config.max_position_embeddings - first_position,
        family="encoder" if kind in _ENCODERS else "decoder",
        transformers=json.loads(config.to_json_string(use_diff=False)) | {"_name_or_path": ""},
        table_name=f"model.{table_name}.weight",
        windows=_windows(config),
        has_rotary_positions=hasattr(model, "rotary_emb"),
        first_position=first_position,
    )


def _windows(config: Any) -> list[int | None]:
    size = getattr(config, "sliding_window", None)
    if config.model_type == "modernbert":  # Its window includes both ends.
        size = config.sliding_window + 1
    usual = "sliding_attention" if config.model_type == "mistral" else "full_attention"
    kinds = getattr(config, "layer_types", None) or [usual] * config.num_hidden_layers
    return [size if kind == "sliding_attention" else None for kind in kinds]

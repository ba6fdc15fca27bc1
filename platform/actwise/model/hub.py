"""Finds a Transformers model's files. Needs no torch, so that a job starts quickly."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError

from actwise.errors import UserError
from actwise.model.spec import BackboneConfig

_SUPPORTED: dict[str, dict[str, object]] = {
    "bert": {"hidden_act": "gelu", "position_embedding_type": "absolute"},
    "gpt2": {
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    },
}
"""The options that change what a model computes, each with the value that the stack implements."""


def fetch(backbone: str, name: str) -> Path:
    """One file of a local folder, or of a model on the Hugging Face hub."""
    local = Path(backbone).expanduser() / name
    if local.is_file():
        return local
    if local.parent.is_dir():
        raise UserError(f"--backbone {backbone} has no {name}. Save it with `save_pretrained`.")
    try:
        return Path(hf_hub_download(backbone, name))
    except (OSError, EntryNotFoundError, HFValidationError) as error:
        raise UserError(
            f"--backbone {backbone} is not a folder, and its {name} cannot be downloaded: "
            f"{str(error).splitlines()[0]}"
        ) from None


def read_config(backbone: str) -> BackboneConfig:
    config = json.loads(fetch(backbone, "config.json").read_bytes())
    kind = config.get("model_type")
    if kind not in _SUPPORTED:
        raise UserError(f"--backbone must be a BERT or GPT-2 model; {backbone} is {kind}.")
    for name, value in _SUPPORTED[kind].items():
        if config.get(name, value) != value:
            raise UserError(
                f"--backbone {backbone} has {name}: {json.dumps(config[name])}, and actwise runs "
                f"only {json.dumps(value)}. Choose another backbone."
            )
    if kind == "gpt2":
        width = config["n_embd"]
        return BackboneConfig(
            vocab_size=config["vocab_size"],
            hidden_size=width,
            num_layers=config["n_layer"],
            num_heads=config["n_head"],
            intermediate_size=config.get("n_inner") or 4 * width,
            max_positions=config["n_positions"],
            norm_eps=config.get("layer_norm_epsilon", 1e-5),
            family=kind,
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

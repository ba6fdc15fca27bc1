"""Turns a checkpoint of GALAXY's released code into a model folder."""

import io
import pickle
import re
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from actwise.corpus.acts import Taxonomy
from actwise.errors import UserError
from actwise.model.spec import SPEC, TOKENIZER, WEIGHTS, BackboneConfig, ModelSpec
from actwise.outputs import FolderKind, output_folder
from actwise.recipes.galaxy.recipe import Galaxy
from actwise.shards.tokenizer import fingerprint, load_tokenizer
from actwise.storage import Location

_HEAD_SIZE = 64
_MODEL_FOLDER = FolderKind("an unfinished import", None, f"{WEIGHTS}|{TOKENIZER}|{SPEC}")
_NAMES = {
    "mask_embed": "stack.slot",
    "embedder.token_embedding": "stack.tokens",
    "embedder.pos_embedding": "stack.positions",
    "embedder.type_embedding": "stack.roles",
    "embedder.turn_embedding": "stack.turns",
    "embed_layer_norm": "stack.norm",
    r"act_classifier(\.0)?": "act_head",
    r"layers\.(\d+)\.attn\.linear_qkv": r"stack.layers.\1.qkv",
    r"layers\.(\d+)\.attn\.linear_out": r"stack.layers.\1.out",
    r"layers\.(\d+)\.attn_norm": r"stack.layers.\1.attention_norm",
    r"layers\.(\d+)\.ff\.linear_hidden\.0": r"stack.layers.\1.up",
    r"layers\.(\d+)\.ff\.linear_out": r"stack.layers.\1.down",
    r"layers\.(\d+)\.ff_norm": r"stack.layers.\1.norm",
}


def import_galaxy(checkpoint: str, out: str, tokenizer_name: str) -> dict[str, Any]:
    file, folder = Location.of(checkpoint), Location.of(out)
    weights, unknown = _renamed(_tensors(file))
    tokenizer = load_tokenizer(tokenizer_name)
    try:
        vocabulary, width = weights["stack.tokens.weight"].shape
        config = BackboneConfig(
            vocabulary,
            width,
            num_layers=sum(name.endswith(".up.weight") for name in weights),
            num_heads=max(1, width // _HEAD_SIZE),
            intermediate_size=len(weights["stack.layers.0.up.weight"]),
            max_positions=len(weights["stack.positions.weight"]),
        )
        if vocabulary != tokenizer.get_vocab_size():
            raise UserError(
                f"{file} has {vocabulary:,} tokens, and {tokenizer_name} has "
                f"{tokenizer.get_vocab_size():,}. Give its vocab.txt's folder with --tokenizer."
            )
        acts, options = Taxonomy.load().acts, {"selects": False}
        spec = ModelSpec(
            "galaxy", "turn", config, acts, 1, 2, fingerprint(tokenizer), options=options
        )
        torch.manual_seed(0)
        model = Galaxy(spec)
        fresh = {name: tensor for name, tensor in model.state_dict().items() if "_head." in name}
        turns = weights["stack.turns.weight"][: len(model.state_dict()["stack.turns.weight"])]
        model.load_state_dict(fresh | weights | {"stack.turns.weight": turns})
    except (KeyError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{file} is not laid out as GALAXY's checkpoints are: {cause}") from None
    with output_folder(folder, _MODEL_FOLDER):
        with (folder / WEIGHTS).drafted() as draft:
            safetensors.torch.save_file(model.state_dict(), draft)
        (folder / TOKENIZER).write(tokenizer.to_str().encode())
        (folder / SPEC).write(spec.to_json())
    return {"out": str(folder), "unknown": unknown, "has_act_head": "act_head.weight" in weights}


def _tensors(file: Location) -> Mapping[str, Tensor]:
    try:
        stored = torch.load(io.BytesIO(file.read()), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError, RuntimeError, EOFError:
        stored = None
    if not isinstance(stored, dict) or not all(map(torch.is_tensor, stored.values())):
        raise UserError(f"{file} is not a file of named tensors alone, as GALAXY.model is.")
    return stored


def _renamed(stored: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], list[str]]:
    weights, unknown = {}, []
    for theirs, tensor in stored.items():
        part = re.sub(r"^module\.|\.(weight|bias)$", "", theirs)
        found = ((re.fullmatch(pattern, part), ours) for pattern, ours in _NAMES.items())
        if not (name := next((match.expand(ours) for match, ours in found if match), None)):
            unknown.append(theirs)
        elif name == "stack.slot":
            weights[name] = tensor.flatten()
        elif name.endswith(".qkv"):
            parts = zip(("query", "key_value"), tensor.tensor_split([len(tensor) // 3]))
            weights |= {f"{name[:-3]}{ours}.{theirs.rpartition('.')[2]}": t for ours, t in parts}
        else:
            weights[f"{name}.{theirs.rpartition('.')[2]}"] = tensor
    return weights, unknown

"""Writes a model as a Transformers folder."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from actwise.engine.checkpoints import model_folder
from actwise.evaluation.metrics import describe
from actwise.inference.loading import load_model
from actwise.model.files import write_tensors
from actwise.model.spec import TOKENIZER, WEIGHTS, ModelSpec
from actwise.model.weights import names_in_transformers, to_transformers
from actwise.outputs import FolderKind, output_folder
from actwise.recipes.base import Recipe
from actwise.recipes.registry import RECIPES
from actwise.storage import Location
from actwise.training.run import SUMMARY

_HERE = Path(__file__).parent
_IMPORT = re.compile(r"^from actwise\.([\w.]+) import", re.MULTILINE)
_SPECIAL = {"unk": "[UNK]", "pad": "[PAD]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_SPECIAL |= dict.fromkeys(["bos", "eos"], "<|endoftext|>")
_EXPORT_FOLDER = FolderKind(
    "an unfinished export",
    None,
    r"model[-\dof]*\.safetensors(\.index\.json)?|actwise\.(safe)?tensors|README\.md"
    r"|(actwise|(generation_)?config|tokenizer(_config)?)\.json"
    r"|(batches|convert|corpus|generation|inference|model|recipes|shards|tagging|tasks)_\w+\.py"
    r"|(errors|fields)\.py",
)
_TURNS = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"


def export(model: str, out: str) -> dict[str, Any]:
    """A task's entities stay behind: they are the user's data, not the model's."""
    source, folder = model_folder(model), Location.of(out)
    recipe = load_model(source)
    with output_folder(folder, _EXPORT_FOLDER):
        return _write(recipe, source, Location.of(model) / SUMMARY, folder)


def _write(recipe: Recipe, source: Location, summary: Location, folder: Location) -> dict[str, Any]:
    spec = _without_entities(recipe.spec)
    auto_class = "AutoModel" if spec.config.is_encoder else "AutoModelForCausalLM"
    if spec.config.transformers:
        from actwise.convert.stock import write_stock

        config = write_stock(recipe, folder)
    else:
        config = _write_native(recipe, spec, auto_class, folder)
    (source / TOKENIZER).copy_to(folder / TOKENIZER)
    found = summary.read_json() if summary.exists() else {}
    card = jinja2.Template((_HERE / "card.md").read_text("utf-8"), keep_trailing_newline=True)
    text = card.render(
        spec=spec,
        auto_class=auto_class,
        stock=config["architectures"][0],
        has_code="auto_map" in config,
        has_entities=bool(spec.options.get("domain", {}).get("buckets")),
        is_plain=not spec.config.is_encoder and spec.recipe in ("galaxy", "sft", "dialogpt"),
        metrics=describe(found, "valid/"),
    )
    (folder / "README.md").write(text.encode())
    (folder / "config.json").write_json(config)
    return {"out": str(folder), "auto_class": auto_class}


def _write_native(
    recipe: Recipe, spec: ModelSpec, auto_class: str, folder: Location
) -> dict[str, Any]:
    """Writes BERT's or GPT-2's weights, and beside them the others with the code that runs them."""
    shared = {f"stack.{name}" for name in names_in_transformers(recipe.stack)}
    others = {name: tensor for name, tensor in recipe.state_dict().items() if name not in shared}
    write_tensors(to_transformers(recipe.stack), folder / WEIGHTS)
    # vLLM loads every *.safetensors of a folder, and fails on a weight that it does not know.
    write_tensors(others, folder / "actwise.tensors")
    (folder / "actwise.json").write(spec.to_json())
    (folder / "tokenizer_config.json").write_json(_tokenizer_config(recipe))
    is_bert = spec.config.is_encoder
    stock, own = ("BertModel", "ActwiseBert") if is_bert else ("GPT2LMHeadModel", "ActwiseGpt2")
    config = transformers_config(spec) | {"architectures": [stock]}
    if spec.recipe not in RECIPES:
        return config
    for name, code in _code(type(recipe)):
        (folder / name).write(code.encode())
    return config | {"auto_map": {auto_class: f"convert_modeling.{own}"}}


def _without_entities(spec: ModelSpec) -> ModelSpec:
    if "domain" not in spec.options:
        return spec
    domain = spec.options["domain"] | {"entities": {}, "values": {}}
    return dataclasses.replace(spec, options=spec.options | {"domain": domain, "pools": {}})


def transformers_config(spec: ModelSpec) -> dict[str, Any]:
    config = spec.config
    common = {"model_type": config.family, "vocab_size": config.vocab_size, "dtype": "float32"}
    if config.family == "bert":
        return common | {
            "hidden_size": config.hidden_size,
            "num_hidden_layers": config.num_layers,
            "num_attention_heads": config.num_heads,
            "intermediate_size": config.intermediate_size,
            "max_position_embeddings": config.max_positions,
            "layer_norm_eps": config.norm_eps,
            "hidden_act": "gelu",
        }
    return common | {
        "n_embd": config.hidden_size,
        "n_layer": config.num_layers,
        "n_head": config.num_heads,
        "n_inner": config.intermediate_size,
        "n_positions": config.max_positions,
        "n_ctx": config.max_positions,  # llama.cpp reads this name.
        "layer_norm_epsilon": config.norm_eps,
        "bos_token_id": spec.bos,
        "eos_token_id": spec.eos,
    }


def _tokenizer_config(recipe: Recipe) -> dict[str, Any]:
    assert recipe.tokenizer
    known = recipe.tokenizer.get_vocab()
    special = {f"{role}_token": token for role, token in _SPECIAL.items() if token in known}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **special}
    turns = (
        {}
        if recipe.stack.config.is_encoder
        else {"chat_template": _TURNS, "pad_token": _SPECIAL["eos"]}
    )
    return config | turns | {"model_max_length": recipe.spec.config.max_positions}


def _code(recipe: type[Recipe]) -> Iterator[tuple[str, str]]:
    """The modules that run a recipe, in the one flat folder that Transformers can load."""
    waiting, seen = ["convert.modeling"], set()
    while waiting:
        if (module := waiting.pop()) not in seen:
            seen.add(module)
            code = (_HERE.parent / f"{module.replace('.', '/')}.py").read_text("utf-8")
            code = code.replace(
                "actwise.recipes.base import Recipe as Trained",
                f"{recipe.__module__} import {recipe.__name__} as Trained",
            )
            waiting += _IMPORT.findall(code)
            flat = _IMPORT.sub(lambda found: f"from .{found[1].replace('.', '_')} import", code)
            yield f"{module.replace('.', '_')}.py", flat

"""Packed passes and cached decoding equal Transformers' own."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

from actwise.batches.packing import Segment, as_causal
from actwise.errors import UserError
from actwise.generation.cache import DecodingState
from actwise.generation.settings import Decoding
from actwise.inference.loading import read_tensors
from actwise.model import hub, lora
from actwise.model.spec import ModelSpec
from actwise.recipes.base import Recipe
from actwise.storage import Location
from tests.backbones import families

REAL = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "modernbert-base": "answerdotai/ModernBERT-base",
}
large = functools.partial(pytest.param, marks=pytest.mark.large)
TOYS = [*families.DECODERS, *families.ENCODERS, *families.NATIVE]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory, corpus):
    root = tmp_path_factory.mktemp("families")

    def of(kind):
        if kind not in REAL and not (root / kind).exists():
            families.write(root / kind, kind, [corpus])
        return REAL.get(kind, str(root / kind))

    return of


def ours(name, layout="flat", **changes):
    config = dataclasses.replace(hub.read_config(name, needs_transformers=True), **changes)
    model = Recipe(ModelSpec("sft", layout, config, [], 0, 2, ""))
    model.start_from(read_tensors(map(Location.of, hub.fetch_weights(name))))
    return model.float().eval()


def theirs(name, model):
    auto = "AutoModel" if model.spec.config.is_encoder else "AutoModelForCausalLM"
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    return getattr(transformers, auto).from_pretrained(name, **options).eval()


def texts(*lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(5, 400, length) for length in lengths]


@pytest.mark.parametrize("kind", [*TOYS, *map(large, REAL)])
def test_packed_logits_and_gradients_equal_plain_ones(folder_of, kind):
    model = ours(folder_of(kind))
    plain, stack, is_encoder = (
        theirs(folder_of(kind), model),
        model.stack,
        model.spec.config.is_encoder,
    )
    samples = texts(70, 3) if kind in REAL else texts(21, 3, 40)  # Longer than any window.
    packed = model.packed([[Segment(t, causal=not is_encoder, output="reply")] for t in samples])
    found = stack.logits(stack(packed)["reply"])
    outputs = [plain(torch.tensor(tokens)[None])[0][0] for tokens in samples]
    expected = torch.cat(outputs)
    expected = expected @ plain.get_input_embeddings().weight.T if is_encoder else expected
    assert_close(found, expected, atol=1e-4 * expected.abs().max().item(), rtol=0)

    for logits in (found, expected):
        torch.nn.functional.cross_entropy(logits, torch.arange(len(logits))).backward()
    gradients = {name: w.grad for name, w in plain.base_model.named_parameters()}
    largest = max(g.abs().max().item() for g in gradients.values() if g is not None)
    for name, weight in stack.model.named_parameters():
        assert_close(weight.grad.to_dense(), gradients[name], atol=5e-4 * largest, rtol=0)


@pytest.mark.parametrize("kind", [*families.DECODERS, "gpt2", large("smollm2")])
def test_cached_decoding_equals_generate(folder_of, kind):
    model = ours(folder_of(kind))
    plain, samples = theirs(folder_of(kind), model), texts(9, 2)
    prompts = [as_causal([Segment(tokens[:1]), Segment(tokens[1:])]) for tokens in samples]
    search = model.search(Decoding(min_tokens=8, max_tokens=8), suppressed_tokens=[])
    options = {"do_sample": False, "min_new_tokens": 8, "max_new_tokens": 8}
    for tokens, (found,) in zip(samples, model.generate(prompts, search, [0, 1])):
        expected = plain.generate(torch.tensor(tokens)[None], **options)
        assert found == expected[0, len(tokens) :].tolist()


@pytest.mark.parametrize("kind", families.ENCODERS)
def test_an_encoder_decodes_with_the_logits_of_its_packed_pass(folder_of, kind):
    model, (context, reply) = ours(folder_of(kind), "dialog"), texts(6, 9)

    def sequence(length):
        written = Segment(reply[:length], 1, 1, 6, True, first_position=6, output="reply")
        return [Segment(context), written]

    expected = model.stack.logits(model.stack(model.packed([sequence(9)]))["reply"])
    with torch.no_grad():
        state = DecodingState(model.stack, [sequence(1)], 8)
        for token, row in zip(reply[1:], expected[1:]):
            state.feed(torch.tensor([token]))
            assert_close(state.logits()[0], row, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gemma", "gpt2", "modernbert", "mpnet"])
def test_merged_adapters_and_recomputed_layers_change_nothing(folder_of, kind):
    model = ours(folder_of(kind), lora_rank=2, first_marker=300)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    assert 0 < sum(map(torch.numel, trained)) < sum(map(torch.numel, model.parameters())) / 3
    for weight in trained:
        weight.data = torch.randn_like(weight) * 0.1
    packed = model.packed([[Segment(*texts(20), causal=True, output="reply")]])
    merged = Recipe(lora.without_adapters(model.spec))
    merged.load_weights(dict(lora.merged(model.state_dict(), model.spec)))
    found, expected = (m.stack.logits(m.stack(packed)["reply"]) for m in (merged, model))
    assert_close(found, expected, atol=1e-4, rtol=1e-4)

    gradients = []
    for model.stack.recomputes in (False, True):
        torch.manual_seed(0)
        loss = model.train().stack(packed, 0.2)["reply"][:, 0].sum()
        gradients.append(torch.autograd.grad(loss, trained, allow_unused=True))
    assert_close(*gradients)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model_type": "gemma2"}, "soft-capped"),
        ({"model_type": "mixtral"}, "is a mixtral model"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30}, "softcapping"),
    ],
)
def test_a_model_that_cannot_be_run_exactly_is_refused(folder_of, tmp_path, changes, reason):
    config = json.loads(Path(folder_of("llama"), "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    with pytest.raises(UserError, match=reason):
        hub.read_config(str(tmp_path))


def test_missing_weights_are_refused(folder_of):
    name = folder_of("llama")
    stored = read_tensors(map(Location.of, hub.fetch_weights(name)))
    del stored["model.layers.1.mlp.up_proj.weight"]
    with pytest.raises(UserError, match=r"layers\.1\.mlp\.up_proj"):
        ours(name).start_from(stored)


def test_a_name_on_the_hub_may_have_a_revision():
    assert hub.read_config(f"{REAL['smollm2']}@main") == hub.read_config(REAL["smollm2"])
    with pytest.raises(UserError, match="no-such-branch"):
        hub.read_config(f"{REAL['smollm2']}@no-such-branch")

import pickle

import pytest
import torch

import actwise
from actwise.convert.galaxy import import_galaxy
from actwise.errors import UserError
from actwise.shards.tokenizer import load_tokenizer

WIDTH = 64


def released(tokens, prefix="", head="act_classifier"):
    torch.manual_seed(0)
    tables = {"token": tokens, "pos": 512, "type": 2, "turn": 20}
    shapes = {f"embedder.{name}_embedding.weight": (rows, WIDTH) for name, rows in tables.items()}
    parts = {"embed_layer_norm": (WIDTH,), head: (20, WIDTH)} | {
        f"layers.0.{name}": shape
        for name, shape in {
            "attn.linear_qkv": (3 * WIDTH, WIDTH),
            "attn.linear_out": (WIDTH, WIDTH),
            "attn_norm": (WIDTH,),
            "ff.linear_hidden.0": (80, WIDTH),
            "ff.linear_out": (WIDTH, 80),
            "ff_norm": (WIDTH,),
        }.items()
    }
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    shapes |= {"mask_embed": (1, 1, WIDTH), "stray": (1,)}
    return {prefix + name: torch.randn(shape) * 0.3 for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("prefix", "head"), [("", "act_classifier"), ("module.", "act_classifier.0")]
)
def test_an_imported_model_computes_what_the_released_network_does(tmp_path, bert, prefix, head):
    tokenizer = load_tokenizer(bert)
    torch.save(released(tokenizer.get_vocab_size(), prefix, head), tmp_path / "GALAXY.model")
    result = import_galaxy(str(tmp_path / "GALAXY.model"), str(tmp_path / "out"), bert)
    assert result["unknown"] == [f"{prefix}stray"]

    w, functional = released(tokenizer.get_vocab_size()), torch.nn.functional

    def linear(name, x):
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(name, x):
        return functional.layer_norm(x, [WIDTH], w[f"{name}.weight"], w[f"{name}.bias"], 1e-12)

    ids = [*tokenizer.encode("i need a taxi", add_special_tokens=False).ids, 2]
    rows = {"token": ids, "pos": list(range(len(ids))), "type": 1, "turn": 1}
    x = sum(w[f"embedder.{name}_embedding.weight"][at] for name, at in rows.items())
    x = norm("embed_layer_norm", torch.cat([w["mask_embed"][0], x]))
    q, k, v = linear("layers.0.attn.linear_qkv", x).chunk(3, -1)
    x = norm(
        "layers.0.attn_norm", x + linear("layers.0.attn.linear_out", (q @ k.T / 8).softmax(-1) @ v)
    )
    hidden = functional.gelu(linear("layers.0.ff.linear_hidden.0", x))
    x = norm("layers.0.ff_norm", x + linear("layers.0.ff.linear_out", hidden))
    model = actwise.load(tmp_path / "out")
    expected = dict(zip(model.recipe.spec.acts, linear("act_classifier", x[0]).sigmoid().tolist()))
    assert model.acts("i need a taxi") == pytest.approx(expected, abs=1e-5)


def test_a_file_with_more_than_tensors_is_refused_unrun(tmp_path, bert):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "x.model").write_bytes(pickle.dumps({"mask_embed": Touch()}, protocol=2))
    with pytest.raises(UserError, match="named tensors alone"):
        import_galaxy(str(tmp_path / "x.model"), str(tmp_path / "out"), bert)
    assert not (tmp_path / "ran").exists()

"""The behaviours that tell each open-domain method from a look-alike."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.testing import assert_close

from actwise.batches.layouts import Example
from actwise.generation.settings import Decoding
from actwise.model.hardware.compute import Compute
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.base import REPLIES, Recipe, with_reply
from actwise.recipes.bob.recipe import unlikelihood
from actwise.recipes.collator import Collator
from actwise.recipes.knowledge import pointer
from actwise.recipes.knowledge.recipe import Choice, pseudo_ground_truth
from actwise.recipes.registry import make_settings, recipe_class
from actwise.recipes.step import Method, Step
from actwise.recipes.transfer.common import Guesses
from actwise.shards.turn import ASSISTANT, USER, Turn

WORDS = ["?", "<", ">", '"', ".", *(f"w{number}" for number in range(5, 40))]
QUOTE, STOP = 3, 4


def built(recipe, weights=(), **options):
    tokenizer = Tokenizer(models.WordLevel({w: n for n, w in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    settings = make_settings(recipe, {f"loss.{name}": w for name, w in dict(weights).items()})
    config = BackboneConfig(len(WORDS) + settings.markers, 32, 2, 2, 64, family=settings.family)
    spec = ModelSpec(recipe, settings.layout, config, [], 1, 2, "", settings.limits, options)
    torch.manual_seed(0)
    return recipe_class(recipe)(spec, Method(settings.weights), tokenizer).eval()


def said(asked, reply, wrong=None, dialog=0, relation=0, **grounds):
    grounds = {name: list(map(np.array, some)) for name, some in grounds.items()}
    turns = [
        Turn(np.array(asked), USER),
        Turn(np.array(reply), ASSISTANT, True, relation=relation, **grounds),
    ]
    return Example(turns, [1], {1: np.array(wrong)} if wrong else {}, dialog)


def batch_of(model, examples, training=False, progress=0.0):
    (batch,) = Collator(model, Compute(micro_tokens=10**6)).micro_batches(
        examples, training, progress
    )
    return batch


def fit(model, examples, steps, lr=5e-3, only=None):
    """`examples` may be a function of the step."""
    adam = torch.optim.Adam(model.parameters(), lr)
    for step in range(1, steps + 1):
        batch = batch_of(
            model.train(), examples(step) if callable(examples) else examples, True, 1 - step / 1e6
        )
        adam.zero_grad()
        sums = model(batch)
        (sums[only] if only else model.objective(sums, batch.counts)).backward()
        for weight in model.parameters():
            weight.grad = weight.grad if weight.grad is None else weight.grad.to_dense()
        adam.step()
    return model.eval()


def reached(model, loss):
    model.zero_grad()
    loss.backward()
    weights = model.named_parameters()
    return {
        n.partition(".")[0] for n, w in weights if w.grad is not None and w.grad.to_dense().any()
    }


def test_plato_recognition_reads_the_reply_and_generation_does_not():
    model = built("plato", latents=4)
    batches = [batch_of(model, [said([5, 6], [7, last, 9], wrong=[5])]) for last in (8, 10)]
    first, second = (model.stack(b.pack, 0.0, model.added(b.pack)) for b in batches)
    assert_close(first["latent"], second["latent"])
    assert_close(first["reply"][:2], second["reply"][:2])
    first, second = map(model.states, batches)
    assert not torch.allclose(first["posterior"], second["posterior"])
    assert not torch.allclose(*(model.selection_head(s["true"]) for s in (first, second)))


def test_plato_trains_its_posterior_without_the_selection_loss():
    model = built("plato", {"selection": 0}, latents=4).train()
    batch = batch_of(model, [said([5, 6], [7, 8])], True, 0.5)
    assert "posterior" in reached(model, model.objective(model(batch), batch.counts))


def test_plato_writes_both_replies_where_a_plain_model_writes_one():
    replies = {5: [[10, 11], [12, 13]], 6: [[14, 15], [16, 17]]}
    examples = [
        said([asked], reply, wrong, dialog=n)
        for n, (asked, at, other) in enumerate(4 * [*itertools.product(replies, (0, 1), (0, 1))])
        for reply, wrong in [(replies[asked][at], replies[11 - asked][other])]
    ]
    prompts = [said([asked], [9]) for asked in replies]
    model, plain = built("plato", latents=4), built("plato", latents=0)
    for each in (model, plain):
        torch.manual_seed(0)
        for matrix in (weight for weight in each.parameters() if weight.dim() > 1):
            torch.nn.init.normal_(matrix, std=0.2)  # As in a trained BERT, the slot reads the text.
        fit(each, examples, 150, 3e-3)
    for (asked, expected), found in zip(replies.items(), model.candidates(prompts, Decoding())):
        assert all(reply in found for reply in expected)
        own, others = (
            model.fit([said([asked], r) for r in replies[a]]) for a in (asked, 11 - asked)
        )
        assert own.min() > others.max()
    assert [len(some) for some in plain.candidates(prompts, Decoding())] == [1, 1]
    batch = batch_of(model, examples)
    scores = model.scores(model(batch), batch.counts)
    assert scores["latents_used"] > 1.9 and scores["token_nll"] >= math.log(2) / 3 - 1e-4
    assert scores["latent_information"] > 0.3


def test_dialogpt_counts_only_the_turns_that_have_weight():
    model = built("dialogpt")
    turns = [Turn(np.array(t), at % 2, at == 2) for at, t in enumerate(([5, 6], [7], [8, 9]))]
    batch = batch_of(model, [Example(turns, [2], {})])
    assert batch.pack.tokens.tolist() == [5, 6, 1, 7, 1, 8, 9]
    assert batch.pack.positions.tolist() == list(range(7))
    by_hand = -model.logits(batch).log_softmax(-1)[[0, 1, 2], [8, 9, 2]].mean()
    assert_close(model.objective(model(batch), batch.counts), by_hand)


def test_mmi_prefers_the_specific_reply_to_the_bland_one():
    bland, prompts = [30, 31], range(5, 9)
    examples = [
        said([p], bland if n < 3 else [p + 10], dialog=p) for p in prompts for n in range(5)
    ]
    model = fit(built("dialogpt", mmi=True), examples, 120)
    assert model.respond(examples[::5], Decoding()) == [bland] * 4
    assert model.respond(examples[::5], model.decoding) == [[p + 10] for p in prompts]


F, F_END, OWN, OWN_END, OTHER, OTHER_END, START, END = (
    len(WORDS) + n for n in (6, 7, 4, 5, 2, 3, 0, 1)
)
MARKED = [F, 20, 21, F_END, OWN, 5, OWN_END, OTHER, 6, OTHER_END, START, 7]


@pytest.mark.parametrize(
    ("marking", "ids", "end"),
    [
        ("natural", [STOP, 20, 21, STOP, QUOTE, 5, QUOTE, QUOTE, 6, QUOTE, QUOTE, 7], QUOTE),
        ("tokens", MARKED, END),
        ("embeddings", [20, 21, 5, 6, START, 7], END),
    ],
)
def test_each_marking_gives_its_ids(marking, ids, end):
    model, example = built("single-input", marking=marking), said([6], [7], persona=[[20], [21]])
    example = example._replace(turns=[Turn(np.array([5]), ASSISTANT), *example.turns], replies=[2])
    batch = batch_of(model, [example], training=True)
    assert batch.pack.tokens.tolist() == ids
    assert [*batch.targets.context_labels, *batch.targets.labels] == [*ids[1:], end]
    if marking == "embeddings":
        assert_close(
            model.added(batch.pack), model.stack.tokens.weight[[F, F, OWN, OTHER, START, START]]
        )
    else:
        assert model.added(batch.pack) is None


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        *(
            ("single-input", {"marking": marking})
            for marking in ("natural", "tokens", "embeddings")
        ),
        ("multi-input", {}),
        ("multi-input", {"share_encoder": True, "share_attention": True}),
    ],
)
def test_the_reply_follows_the_facts(recipe, options):
    examples = [
        said([asked], [fact + 10], persona=[[fact]]) for asked in (5, 6) for fact in (20, 21, 22)
    ]
    model = fit(built(recipe, **options), examples, 150, 3e-3)
    assert model.respond(examples, Decoding()) == [[30], [31], [32]] * 2


def test_label_smoothing_spreads_a_tenth_over_the_other_tokens():
    model, states, labels = (
        built("single-input").train(),
        torch.randn(3, 32),
        torch.tensor([5, 9, 2]),
    )
    logits = states @ model.stack.head().T
    wanted = torch.full_like(logits, 0.1 / (logits.shape[1] - 1)).scatter(1, labels[:, None], 0.9)
    assert_close(model.smoothed_nll(states, labels), -(wanted * logits.log_softmax(-1)).sum())


def test_a_fresh_multi_input_decoder_is_the_pretrained_model():
    model = built("multi-input")
    pretrained = Stack(model.spec)
    model.start_from({f"stack.{name}": tensor for name, tensor in pretrained.state_dict().items()})
    pack = batch_of(model, [said([5], [7, 8])]).pack
    assert_close(model.stack(pack)["reply"], pretrained(pack)["reply"])
    copies = [model.stack.layers[1], *model.stack.crossings[1::2]]
    assert all(torch.equal(copy.key_value.weight, copies[0].key_value.weight) for copy in copies)
    assert len({copy.key_value.weight.data_ptr() for copy in copies}) == 3


def test_multi_input_keeps_its_contexts_apart_and_ignores_its_neighbours():
    model, examples = (
        built("multi-input"),
        [said([5, 6], [7], persona=[[fact]]) for fact in (20, 21)],
    )
    first, second = (model.states(batch_of(model, [example])) for example in examples)
    assert_close(first["history"], second["history"])
    assert not torch.allclose(first["reply"], second["reply"])
    others = [said([9] * 40, [7], persona=[[22] * 30]), said([9], [8])]
    assert_close(
        model.fit([*others, examples[0]]),
        torch.cat([model.fit([e]) for e in [*others, examples[0]]]),
    )


def test_risk_moves_the_beam_towards_the_reply():
    model, examples = built("single-input", {"risk": 1}), [said([5], [7, 8])]
    guessed = [examples[0]._replace(found=Guesses([[9, 10], [7, 8], [7]]))]
    fit(model, guessed, 20, only="risk")
    assert (
        model.fit([with_reply(examples[0], guess) for guess in guessed[0].found.beams]).argmax()
        == 1
    )


def test_pseudo_ground_truth_is_the_best_run_of_the_most_similar():
    candidates = ["blue sky", "runs fast today", "red fox"]
    assert pseudo_ground_truth(candidates, "red fox runs fast", 3) == [2, 1]
    assert pseudo_ground_truth(["b", "c"], "x", 2) == [0] and pseudo_ground_truth(
        ["c", "b"], "x", 2
    ) == [1]


def test_the_pointer_ignores_order_and_padding_never_repeats_and_stops():
    torch.manual_seed(0)
    selector, encodings, seen = pointer.Pointer(8), torch.randn(6, 8), []

    def choose(step, log_probs):
        seen.append(log_probs.exp())
        return log_probs[:, :-1].argmax(-1).where(log_probs[:, :-1].isfinite().any(-1), -1)

    picks, _ = selector(encodings, [4, 2], 4, choose)
    assert sorted(picks[0].tolist()) == [0, 1, 2, 3] and picks[1, 2:].tolist() == [pointer.STOP] * 2
    assert seen[0][1, 2:].tolist() == [0, 0, 0] and seen[3][1, -1] == 1
    order = [2, 0, 3, 1]
    selector(encodings[order], [4], 1, choose)
    assert_close(seen[-1][0, :4], seen[0][0, order])


def test_reinforcement_alone_finds_the_useful_sentence(monkeypatch):
    model = built("knowledge", warmup_share=0)
    orders = list(itertools.permutations([[20, 21], [22, 23], [24, 25]]))
    examples = [
        said([5], [20, 21], dialog=n, knowledge=orders[n % 6], chosen=[[20, 21]]) for n in range(12)
    ]

    def echo(tried, decoding):
        return [e.turns[1].knowledge[e.found.given[0]].tolist() for e in tried]

    monkeypatch.setattr(model, "respond", echo)
    generator = {name: tensor.clone() for name, tensor in model.stack.state_dict().items()}
    fit(model, lambda step: model.explore(examples, Step(seed=step))[0], 40, 1e-3, only="pick")
    tried = Counter()
    for seed in range(10):
        tried.update(
            e.turns[1].knowledge[e.found.taught[0]][0]
            for e in model.explore(examples, Step(seed=seed))[0]
        )
    assert tried[20] / tried.total() > 0.9
    assert_close(model.stack.state_dict(), generator)
    batch = batch_of(model, examples)
    assert model.scores(model(batch), batch.counts)["knowledge_accuracy"] == 1

    monkeypatch.setattr(model, "rewards", lambda tried: [0.5] * len(tried))
    sums = model.train()(batch_of(model, model.explore(examples, Step())[0], True))
    assert reached(model, sums["generation"]) == {"stack"} and not reached(model, sums["pick"])


def test_the_generator_reads_the_chosen_knowledge_or_what_fits_of_all():
    example = said([5], [7], knowledge=[[20] * 60, [21] * 60])
    chosen = batch_of(
        built("knowledge"), [example._replace(found=Choice([1]))]
    ).pack.tokens.tolist()
    cut = batch_of(built("knowledge", select=False), [example]).pack.tokens.tolist()
    assert [(tokens.count(20), tokens.count(21)) for tokens in (chosen, cut)] == [(0, 60), (60, 3)]


def test_neither_of_bobs_decoders_reads_a_later_token():
    model = built("bob")
    first, second = (
        model.states(batch_of(model, [said([5], [7, t, 9], persona=[[20]])])) for t in (8, 10)
    )
    for name in ("draft", "reply"):
        assert_close(first[name][:2], second[name][:2])
        assert not torch.allclose(first[name][2], second[name][2])
    assert reached(model, first["reply"][:, 0].sum()) == {"stack", "draft", "encoder"}


def test_unlikelihood():
    assert unlikelihood(torch.tensor([math.log(2), 0.0])).tolist() == pytest.approx(
        [math.log(2), math.log(1e6)]
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_bob_learns_consistency_only_from_the_premise(hidden):
    examples = [
        said(
            [9 if hidden else premise],
            [hypothesis],
            relation=1 if hypothesis == premise + 10 else -1,
        )
        for premise in (20, 21)
        for hypothesis in (30, 31)
    ]
    model = fit(built("bob", {"entailed": 0.6, "contradicted": 0.4}), examples, 80)
    batch = batch_of(model, examples)
    difference = model.scores(model(batch), batch.counts)["delta_p"]
    assert abs(difference) < 1e-4 if hidden else difference > 2


def test_a_recipe_with_no_choices_of_its_own_is_a_plain_model_of_replies():
    model = Recipe(built("dialogpt").spec)
    (piece,) = model.pieces(said([5], [7]), REPLIES)
    assert model.labels([piece]).tolist() == [7, 2]

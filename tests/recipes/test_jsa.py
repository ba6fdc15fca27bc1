import copy
import dataclasses
import math
from collections import Counter

import numpy as np
import pytest
import torch

from actwise.batches.sampling import Split
from actwise.generation.settings import Decoding
from actwise.model.hardware.compute import Compute
from actwise.recipes.base import random_keys, split_replies
from actwise.recipes.collator import Collator
from actwise.recipes.registry import recipe_class
from actwise.recipes.step import Step
from actwise.recipes.task.jsa import acceptance
from actwise.shards.reading import Shards
from actwise.shards.tokenizer import read_tokenizer
from tests import jobs
from tests import shop as toy_shop

SETTINGS = {"labeled_ratio": 0.3, "batch": 12, "steps": 6, "valid_examples": 4, "precision": "fp32"}


@pytest.fixture(scope="module")
def job(tmp_path_factory, bert, shop):
    settings = SETTINGS | {"backbone": bert, "recipe": "jsa", "jsa.proposals": "sampled"}
    with jobs.prepared(tmp_path_factory.mktemp("jsa"), shop, settings) as prepared:
        return prepared


def untrained(job, recipe="jsa", proposals="sampled", outputs=None):

    options = job.spec.options | {"proposals": proposals}
    spec = dataclasses.replace(job.spec, options=options, outputs=outputs or job.spec.outputs)
    torch.manual_seed(0)
    model = recipe_class(recipe)(spec, None, read_tokenizer(job.shards[0] / "tokenizer.json"))
    model.most_state_tokens, model.most_act_tokens = 3, 2
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.1)
    return model.eval()


def dialogs(job, labeled, count=8):
    split = Split(Shards(job.shards), "train", 0.3)
    return split.read(list(split.pool(labeled).by_dialog(0, count)), None)


@pytest.mark.parametrize("proposals", ["sampled", "greedy"])
def test_only_sampled_proposals_converge_to_the_exact_posterior(job, proposals):
    whole = untrained(job)
    codec, (first, *_) = whole.codec, split_replies(dialogs(job, False))
    free = [codec.end_state, codec.end_acts, *codec.text("red")]
    model = untrained(job, proposals=proposals, outputs=[0, job.spec.eos, *free])
    model.most_state_tokens = model.most_act_tokens = 1
    search = model.proposer([first], Decoding())

    def continuations(tokens):
        forced = search.grammar(0, tokens)
        for token in free if forced is None else [forced]:
            yield from [tokens] if token == codec.end_acts else continuations([*tokens, token])

    latents = list(continuations([]))
    with torch.no_grad():
        proposal = model.log_proposal([first] * len(latents), latents)
        posterior = (model.log_weights([first] * len(latents), latents) + proposal).softmax(0)
    assert proposal.exp().sum() == pytest.approx(1, abs=1e-5)
    assert (proposal.exp() - posterior).abs().sum() > 0.5

    chains = [first._replace(dialog=number) for number in range(400)]
    visits = Counter()
    for step in range(1, 21):
        model.explore(chains, Step(step, seed=step))
        visits.update(map(tuple, model.latents.values() if step > 12 else ()))
    shares = torch.tensor([visits[tuple(latent)] / visits.total() for latent in latents])
    distance = (shares - posterior).abs().sum() / 2
    assert distance < 0.05 if proposals == "sampled" else distance > 0.2


def test_the_acceptance_probability():
    new, old = (torch.tensor(math.log(p / q)) for p, q in ((0.02, 0.5), (0.03, 0.25)))
    assert (acceptance(new, old), acceptance(old, new)) == pytest.approx((1 / 3, 1))


def test_proposals_from_the_exact_posterior_are_all_accepted(job, monkeypatch):
    model, examples = untrained(job), dialogs(job, False)

    def posterior(examples, latents):
        """The joint probability, over a constant."""
        whole = list(map(model.explained, examples, latents))
        return model.log_probs(model.stack, model.pieces_of(whole, model.views(False)))[0] + 7

    monkeypatch.setattr(model, "log_proposal", posterior)
    model.explore(examples, Step(seed=1))
    _, found = model.explore(examples, Step(seed=2))
    assert found["acceptance_rate"] == 1 > found["unchanged_proposals"]


def test_after_a_rejection_everything_holds_the_old_latent(job, monkeypatch):
    model, examples = untrained(job), dialogs(job, False)
    before, _ = model.explore(examples, Step(seed=1))
    cached, seen, propose = dict(model.latents), [], model.propose

    def watched(turns, decoding):
        seen.extend(model.recent(e.turns, e.replies[0])[0].tokens.tolist() for e in turns)
        return propose(turns, decoding)

    monkeypatch.setattr(model, "propose", watched)
    monkeypatch.setattr(
        "actwise.recipes.task.jsa.acceptance", lambda new, old: torch.zeros_like(new)
    )
    after, found = model.explore(examples, Step(seed=2))
    assert found["acceptance_rate"] == found["unchanged_proposals"] < 0.5
    assert model.latents == cached
    labels = [model.labels(model.pieces_of(some, model.views(True))) for some in (before, after)]
    assert np.array_equal(*labels)
    contexts = [
        model.recent(e.turns, e.replies[0])[0].tokens.tolist() for e in split_replies(before)
    ]
    assert sorted(seen) == sorted(contexts)


def test_a_batchs_other_members_change_no_weight_and_no_decision(job):
    together, apart, examples = untrained(job), untrained(job), dialogs(job, False, 14)
    for seed in range(3):
        explored, _ = together.explore(examples, Step(seed=seed))
        for example in examples:
            apart.explore([example], Step(seed=seed))
        assert together.latents == apart.latents
    turns = split_replies(explored)
    latents = [together.latents[key] for key in random_keys(turns)]
    alone = [together.log_weights([turn], [latent]) for turn, latent in zip(turns, latents)]
    torch.testing.assert_close(together.log_weights(turns, latents), torch.cat(alone))


@pytest.mark.parametrize("recipe", ["jsa", "variational", "self-training", "supervised"])
def test_corrupting_the_hidden_labels_changes_nothing(job, bert, tmp_path, recipe):
    split = Split(Shards(job.shards), "train", 0.3)
    hidden = split.shards.key[split.among & (split.labeled_replies == 0)]
    kept = split.shards.key[split.labeled_replies > 0]
    from actwise.tasks.corpus import TaskCorpus, text_key
    from actwise.tasks.options import TaskOptions

    records = toy_shop.records()
    read = TaskCorpus.read(job.config.data, TaskOptions(task="own"), print).dialogs
    wrong = copy.deepcopy(records)
    for record, dialog in zip(wrong, read):
        if text_key(dialog) in set(hidden.tolist()) - set(kept.tolist()):
            for message in record["messages"][1::2]:
                message |= {"state": {"size": "how much"}, "acts": ["bye"]}
    assert wrong != records
    for name, some in (("true", records), ("wrong", wrong)):
        (folder := tmp_path / name).mkdir()
        own = {"backbone": bert, "recipe": recipe, "steps": 3, "valid_examples": 1}
        jobs.train_here(folder / "run", toy_shop.write(folder, some), SETTINGS, own)
    weights = [jobs.last_weights(tmp_path / name / "run") for name in ("true", "wrong")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def gradients(model, examples, loss):
    explored, _ = model.explore(examples, Step())
    (batch,) = Collator(model.train(), Compute(micro_tokens=10**6)).micro_batches(explored)
    model.zero_grad()
    sums = model(batch)
    sums[loss].backward()
    moved = {
        n.partition(".")[0]
        for n, w in model.named_parameters()
        if w.grad is not None and w.grad.to_dense().any()
    }
    return moved, batch.counts[loss]


def test_each_loss_of_the_baselines_reaches_the_models_that_it_should(job):
    unlabeled, labeled = dialogs(job, False), dialogs(job, True)
    variational = untrained(job, "variational")
    assert gradients(variational, unlabeled, "reconstruction")[0] == {"stack", "inference"}
    assert gradients(variational, unlabeled, "latent_kl")[0] == {"stack", "inference"}
    assert gradients(variational, unlabeled, "generation") == (set(), 0)
    assert gradients(variational, labeled, "inference")[0] == {"inference"}
    assert gradients(variational, labeled, "latent_kl") == (set(), 0)
    assert gradients(untrained(job), unlabeled, "generation")[0] == {"stack"}
    assert gradients(untrained(job), unlabeled, "inference")[0] == {"inference"}
    moved, count = gradients(untrained(job, "self-training"), unlabeled, "reconstruction")
    replies = [variational.parts(e.turns[e.replies[0]])[1] for e in split_replies(unlabeled)]
    assert (moved, count) == ({"stack"}, sum(len(reply) + 1 for reply in replies))

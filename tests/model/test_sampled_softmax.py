import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from actwise.model import lm_head
from actwise.model.lm_head import VocabularySampler, sampled_nll, summed_nll
from tests import jobs

SIZE = 40


@pytest.fixture
def sampler(monkeypatch):
    for name, size in {"_FREQUENT": 6, "_RARE": 6, "_UNSEEN": 4}.items():
        monkeypatch.setattr(lm_head, name, size)
    counts = np.maximum(0, 24 - np.arange(SIZE))
    return VocabularySampler(counts, torch.device("cpu"))


def inputs():
    torch.manual_seed(0)
    states, table = (torch.randn(rows, 8).requires_grad_() for rows in (700, SIZE))
    return states, table, torch.randint(24, (700,)), torch.randn(SIZE)


def test_the_full_softmax_equals_cross_entropy():
    states, table, labels, bias = inputs()
    found = summed_nll(states, table, labels, bias)
    expected = F.cross_entropy(states @ table.T + bias, labels, reduction="sum")
    assert_close(found, expected)
    assert_close(
        *(torch.autograd.grad(x, [states, table]) for x in (found, expected)), atol=1e-4, rtol=1e-4
    )


def test_the_sampled_softmax_equals_its_plain_form_and_leaves_unseen_tokens(sampler):
    states, table, labels, bias = inputs()
    candidates = sampler.candidates(1)
    found = sampled_nll(states, table, labels, bias, candidates)
    logits = states @ torch.cat([table[:24], table[24:].detach()]).T + bias
    weights = torch.full((SIZE,), -torch.inf).index_put(
        (candidates.tokens,), candidates.log_weights
    )
    logits = logits + weights.expand_as(logits).scatter(1, labels[:, None], 0.0)
    expected = F.cross_entropy(logits, labels, reduction="sum")
    assert_close(found, expected)
    ours, theirs = (torch.autograd.grad(x, [states, table]) for x in (found, expected))
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert not ours[1][24:].any()


def test_every_token_has_a_mean_weight_of_one(sampler):
    weights = torch.zeros(SIZE)
    for step in range(12):
        tokens, log_weights, *_ = sampler.candidates(step)
        weights[tokens] += log_weights.exp() / 12
    assert_close(weights, torch.ones(SIZE))


def test_pretraining_keeps_the_vectors_of_words_that_it_never_saw(tmp_path, corpus):
    import safetensors.torch

    from actwise.model.hub import fetch
    from actwise.training.preparation.defaults import BACKBONES

    jobs.train_here(tmp_path, {"data": corpus, "steps": 5, "batch": 4, "valid_examples": 4})
    start = safetensors.torch.load_file(fetch(BACKBONES["bert"]["tiny"], "model.safetensors"))
    before = start["bert.embeddings.word_embeddings.weight"]
    after = jobs.last_weights(tmp_path)["stack.tokens.weight"][: len(before)]
    assert 10 < (after != before).any(1).sum() < 100

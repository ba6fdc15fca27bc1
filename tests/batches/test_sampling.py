from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwise.batches.hashing import shuffled
from actwise.batches.sampling import Mixture, Sampler, Split
from actwise.errors import UserError
from actwise.shards.reading import Shards
from tests import toys

seeds, batches = st.integers(0, 2**32 - 1), st.integers(1, 70)


def dialogs(count=60, seed=0):
    rng = np.random.default_rng(seed)
    return [toys.dialog(rng, rng.integers(2, 14), labeled=0.8 * (n % 3 > 0)) for n in range(count)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return toys.shards(tmp_path_factory.mktemp("shards"), dialogs(), [0] * 50 + [1] * 10)


def examples(split, picks):
    """(dialog, turn, is labelled) for each example."""
    return [
        (pick.dialog, at, bool(example.turns[at].acts))
        for pick, example in zip(picks, split.read(picks, None))
        for at in example.replies
    ]


def drawn(sampler, steps):
    return [e for step in range(1, steps + 1) for e in examples(sampler.split, sampler.picks(step))]


@given(st.integers(1, 3000), seeds)
def test_a_shuffle_is_a_permutation(size, key):
    assert sorted(shuffled(np.arange(size), size, key)) == list(range(size))


@given(seeds, batches, st.booleans())
def test_an_epoch_has_each_training_example_once_in_a_new_order(shards, seed, batch, whole):
    sampler = Sampler(shards, Mixture(batch, seed, whole))
    size = sampler.split.everything.size
    steps = 2 * size // batch + 1
    seen = [example[:2] for example in drawn(sampler, steps)]
    expected = [(n, at) for n in range(50) for at, turn in enumerate(shards[n]) if turn.is_reply]
    assert len(seen) == steps * batch
    assert sorted(seen[:size]) == sorted(seen[size : 2 * size]) == expected
    assert seen[:size] != seen[size : 2 * size]


@given(seeds, batches, st.booleans(), st.integers(1, 9), st.integers(1, 10**6))
def test_any_number_of_ranks_shares_out_the_same_batch(shards, seed, batch, whole, ranks, step):
    def read(rank, ranks):
        sampler = Sampler(shards, Mixture(batch, seed, whole))
        picks = sampler.split.share(sampler.picks(step), rank, ranks, whole)
        return [
            (pick.dialog, at, example.negatives[at].tolist())
            for pick, example in zip(picks, sampler.split.read(picks, step))
            for at in example.replies
        ]

    assert sorted(e for rank in range(ranks) for e in read(rank, ranks)) == sorted(read(0, 1))


@pytest.mark.parametrize("layout", ["turn", "dialog"])
def test_ranks_get_nearly_equal_tokens(shards, layout):
    model = toys.model(layout)
    sampler = Sampler(shards, Mixture(160, whole_dialogs=layout == "dialog"))
    rows = []
    for rank in range(4):
        picks = sampler.split.share(sampler.picks(1), rank, 4, layout == "dialog")
        examples = sampler.split.read(picks, 1)
        rows.append(
            sum(p.num_tokens() for e in examples for p in model.layout.pieces(e, model.views(True)))
        )
    assert max(rows) < 1.1 * np.mean(rows)


@given(seeds, batches, st.booleans(), st.floats(0, 1))
def test_each_batch_has_its_labelled_share(shards, seed, batch, whole, share):
    sampler = Sampler(shards, Mixture(batch, seed, whole, labeled_ratio=0.5, labeled_share=share))
    for step in (1, 2, 77):
        found = examples(sampler.split, sampler.picks(step))
        assert len(found) == batch
        assert abs(sum(labeled for *_, labeled in found) - share * batch) <= 1


@given(seeds, st.floats(0, 1), st.floats(0, 1))
def test_a_smaller_ratio_keeps_a_subset_of_a_larger_one(shards, seed, one, other):
    def kept(ratio):
        return set(np.flatnonzero(Split(shards, "train", ratio, seed).labeled_replies[:50]))

    low, high = sorted([one, other])
    assert kept(low) <= kept(high)
    assert abs(len(kept(high)) - high * len(kept(1))) <= 1


@pytest.mark.parametrize("share", [None, 0.5])
@pytest.mark.parametrize("layout", ["turn", "dialog"])
def test_changing_hidden_labels_changes_nothing(tmp_path, layout, share):
    mixture = Mixture(24, 3, layout == "dialog", labeled_ratio=0.4, labeled_share=share)
    original = Sampler(toys.shards(tmp_path / "a", dialogs()), mixture)
    hidden = original.split.labeled_replies < original.split.shards.labeled_replies
    changed = [
        [turn._replace(acts=[19]) for turn in turns] if hide else turns
        for turns, hide in zip(dialogs(), hidden)
    ]
    other = Sampler(toys.shards(tmp_path / "b", changed), mixture)
    assert hidden.sum() > 10
    for step in (1, 2, 3):
        first, second = (
            toys.packed_losses(toys.model(layout), s.split.read(s.picks(step), step))
            for s in (original, other)
        )
        assert first == second


@pytest.mark.parametrize("others", [0, 4])
def test_a_negative_is_never_the_true_text(tmp_path, others):
    corpus = dialogs(20)
    for turns in corpus[others:]:
        turns[:] = [turn._replace(tokens=np.array([7, 8])) for turn in turns]
    split = Split(toys.shards(tmp_path, corpus), "train")
    for example in split.read(split.held_out(1000), draw=5):
        assert len(example.negatives) == (len(example.replies) if others else 0)
        for at, negative in example.negatives.items():
            assert negative.tolist() != example.turns[at].tokens.tolist()


@pytest.mark.parametrize("whole", [False, True])
def test_sets_mix_by_weight_or_by_size(tmp_path, whole):
    sets = Shards([toys.write_shards(tmp_path / f"{n}", dialogs(n, seed=n)) for n in (10, 60)])
    weighted = drawn(Sampler(sets, Mixture(20, 0, whole, weights=(3, 1))), 5)
    assert Counter(dialog < 10 for dialog, *_ in weighted) == {True: 75, False: 25}
    by_size = drawn(Sampler(sets, Mixture(int(sets.replies.sum()), 0, whole)), 1)
    assert sum(dialog < 10 for dialog, *_ in by_size) == sets.replies[:10].sum()


def test_a_dialog_held_out_by_one_set_is_not_trained_on_from_another(tmp_path):
    training = toys.write_shards(tmp_path / "a", dialogs(10))
    held_out = toys.write_shards(tmp_path / "b", dialogs(3), [2, 1, 2])
    assert Split(Shards([training, held_out]), "train").everything.dialogs.tolist() == [
        *range(3, 10)
    ]


def test_a_share_without_labels_is_refused(shards):
    with pytest.raises(UserError, match="needs labelled training"):
        Sampler(shards, Mixture(8, labeled_ratio=0, labeled_share=0.5))

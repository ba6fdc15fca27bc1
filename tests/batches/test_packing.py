import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actwise.batches.packing import Segment, bin_pack, length, pack

segments = st.builds(
    lambda size, causal, read: Segment(np.arange(size), causal=causal, output=read),
    st.integers(1, 30),
    st.booleans(),
    st.sampled_from([None, "a", "b"]),
)
sequences = st.lists(segments, max_size=4).map(
    lambda rest: [Segment(np.arange(2), output="a"), *rest]
)


@given(st.lists(sequences, min_size=1, max_size=6), st.sampled_from([1, 16, 64]))
def test_every_query_has_one_place_and_sees_only_its_own_sequence(sequences, granule):
    packed = pack(sequences, ["a", "b"], granule)
    owner = np.repeat(np.arange(len(sequences)), [length(sequence) for sequence in sequences])
    assert len(packed.tokens) == len(owner)
    for plan, rows in ((packed.inner, np.arange(len(owner))), (packed.last, packed.output_indices)):
        assert plan.queries[plan.padded_indices].tolist() == list(range(len(rows)))
        assert len({block.keys for block in plan.blocks}) == len(plan.blocks)
        query = key = 0
        for count, queries, keys, bands in plan.blocks:
            assert [q for rows, _ in bands for q in range(queries)[rows]] == [*range(queries)]
            assert keys % granule == 0
            for _ in range(count):
                reach = plan.ranges[[0, 2], query : query + queries].max()
                seen = plan.keys[key : key + keys][:reach]
                assert len(set(seen)) == reach
                for band, needed in bands:
                    assert plan.ranges[[0, 2], query : query + queries][:, band].max() <= needed
                assert len({*owner[seen], *owner[rows[plan.queries[query : query + queries]]]}) == 1
                query, key = query + queries, key + keys


@given(st.lists(st.integers(1, 90)), st.integers(1, 120))
def test_micro_batches_keep_every_item_and_the_budget(sizes, budget):
    groups = bin_pack(sizes, int, budget)
    assert sorted(size for group in groups for size in group) == sorted(sizes)
    assert all(sum(group) <= budget or len(group) == 1 for group in groups)

import asyncio

import pytest

from actwise.serving.batcher import Batcher


def test_clients_that_began_apart_end_in_one_batch_and_a_failure_ends_only_its_own():
    batches = []

    async def doubled(numbers):
        batches.append(numbers)
        await asyncio.sleep(0.05)
        return [2 / (1 / number) for number in numbers]

    async def client(batcher, number):
        await asyncio.sleep(number / 100)
        return [await batcher(number) for _ in range(3)]

    async def main():
        batcher = Batcher(doubled)
        with pytest.raises(ZeroDivisionError):
            await batcher(0)
        return await asyncio.gather(client(batcher, 1), client(batcher, 2))

    assert asyncio.run(main()) == [[2] * 3, [4] * 3]
    assert [2, 1] in batches or [1, 2] in batches

"""Gathers concurrent requests into batches."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

BATCH = 64
_PAUSE_SHARE, _LONGEST_PAUSE = 0.04, 0.3


class Batcher[Request, Answer]:
    """After each batch it pauses briefly, so that the next holds those clients' next requests too.

    Under `serve.batch`, clients split into two groups that take turns, and a decoding step costs
    nearly as much for half of them as for all.
    """

    def __init__(self, answer: Callable[[list[Request]], Awaitable[Sequence[Answer]]]) -> None:
        self._answer = answer
        self._waiting: list[tuple[Request, asyncio.Future[Answer]]] = []
        self._working: asyncio.Task[None] | None = None

    async def __call__(self, request: Request) -> Answer:
        future = asyncio.Future[Answer]()
        self._waiting.append((request, future))
        if not self._working or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await asyncio.shield(future)

    async def _work(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:BATCH], self._waiting[BATCH:]
            began = time.perf_counter()
            try:
                answers = await self._answer([request for request, _ in batch])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), answer in zip(batch, answers):
                    future.set_result(answer)
            if len(batch) + len(self._waiting) > 1 and len(self._waiting) < BATCH:
                seconds = time.perf_counter() - began
                await asyncio.sleep(min(_PAUSE_SHARE * seconds, _LONGEST_PAUSE))

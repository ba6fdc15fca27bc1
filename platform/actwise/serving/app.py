"""A replica's routes."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from actwise.errors import UserError
from actwise.serving.batcher import Batcher
from actwise.serving.config import is_loopback
from actwise.serving.protocol import (
    MOST_BYTES,
    ApiError,
    ChatRequest,
    Completion,
    Reply,
    TagRequest,
    event,
)
from actwise.startup import long_lived_imports
from actwise.storage import Location

_JSON = "application/json"
_PAGES = {"/": ("chat.html", "text/html"), "/chat.js": ("chat.js", "text/javascript")}
_PAGE_POLICY = (
    "default-src 'self'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)


class ChatServer:
    def __init__(
        self, folder: Location, name: str, device: str, threads: int, key: str | None
    ) -> None:
        with long_lived_imports():
            import torch

            from actwise.inference.loading import load_model
            from actwise.inference.task_model import dialog_model
            from actwise.model.hardware.devices import best_device
            from actwise.serving.responder import Responder

        self._thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))
        self._responder = Responder(dialog_model(load_model(folder, best_device(device))))
        self._name, self._key, self._batched = name, key, Batcher(self._answer)

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except ApiError as error:
            return JSONResponse(error.body(), error.status)

    async def _route(self, request: Request) -> Response:
        route = request.method, request.url.path
        # Without a key, another site's page could come by a name that it has pointed to loopback.
        if not (self._key or is_loopback(request.url.hostname or "")):
            raise ApiError(403, "Without a key, this server answers only at localhost.")
        if request.method == "GET" and request.url.path in _PAGES:
            file, kind = _PAGES[request.url.path]
            headers = {"Content-Security-Policy": _PAGE_POLICY}
            return Response(Path(__file__).with_name(file).read_bytes(), 200, headers, kind)
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self._key and not secrets.compare_digest(given.encode(), self._key.encode()):
            raise ApiError(401, "The API key is missing or wrong.")
        if route == ("GET", "/v1/models"):
            model = {"id": self._name, "object": "model", "created": 0, "owned_by": "actwise"}
            return JSONResponse({"object": "list", "data": [model]})
        if route == ("POST", "/v1/chat/completions"):
            return await self._chat(_parsed(await _body(request), ChatRequest))
        if route == ("POST", "/v1/tag"):
            return await self._tag(await _body(request))
        raise ApiError(404, "There is no {} {}.".format(*route))

    async def _chat(self, request: ChatRequest) -> Response:
        from actwise.serving.responder import Turn

        recipe = self._responder.model.recipe
        reads = {*recipe.grounding, "messages", *["tools"] * bool(recipe.spec.chat_template)}
        for name in (name for name, value in request.dialog().items() if value):
            if name not in reads:
                raise ApiError(400, f"This model does not read `{name}`.", name)
        loop, texts = asyncio.get_running_loop(), asyncio.Queue[str | None]()

        def on_text(text: str) -> None:
            loop.call_soon_threadsafe(texts.put_nowait, text)

        answering = asyncio.create_task(self._batched(Turn(request, on_text)))
        answering.add_done_callback(lambda _: texts.put_nowait(None))
        first, completion = await texts.get(), Completion(self._name)
        if not request.stream:
            return Response(
                json.dumps(completion.whole(_checked(await answering))), 200, None, _JSON
            )
        if first is None:  # Nothing has been sent, so a refusal can still have its status.
            _checked(await answering)

        async def chunks(text: str | None) -> AsyncIterator[str]:
            yield completion.chunk({"role": "assistant", "content": ""})
            sent = ""
            while text is not None:
                if len(text) > len(sent) and text.startswith(sent):
                    yield completion.chunk({"content": text[len(sent) :]})
                    sent = text
                text = await texts.get()
            if isinstance(reply := answering.result(), UserError):
                yield event(ApiError(400, str(reply)).body())
                return
            yield completion.chunk({"content": reply.message["content"][len(sent) :]})
            yield completion.last_chunks(
                reply, (request.stream_options or {}).get("include_usage", False)
            )

        return StreamingResponse(chunks(first), media_type="text/event-stream")

    async def _answer(self, turns: list[Any]) -> list[Reply | UserError]:
        answering = self._thread.submit(self._responder.answer, turns)
        return list(await asyncio.wrap_future(answering))

    async def _tag(self, body: bytes) -> Response:
        _parsed(body, TagRequest)
        tagging = self._thread.submit(self._responder.model.tag, json.loads(body)["dialogs"])
        try:
            return Response(
                json.dumps({"dialogs": await asyncio.wrap_future(tagging)}), 200, None, _JSON
            )
        except UserError as error:
            raise ApiError(400, str(error), "dialogs") from None


def _checked(answer: Reply | UserError) -> Reply:
    if isinstance(answer, UserError):
        raise ApiError(400, str(answer), "messages")
    return answer


async def _body(request: Request) -> bytes:
    # A browser lets any site post other types without asking.
    if not request.headers.get("Content-Type", "").startswith(_JSON):
        raise ApiError(415, f"The Content-Type must be {_JSON}.")
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MOST_BYTES:
            raise ApiError(413, f"A request may have {MOST_BYTES:,} bytes.")
    return bytes(body)


def _parsed[M: BaseModel](body: bytes, kind: type[M]) -> M:
    try:
        return kind.model_validate_json(body)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        cause = "It is not supported" if problem["type"] == "extra_forbidden" else problem["msg"]
        raise ApiError(400, f"{place}: {cause}." if place else f"{cause}.", place or None) from None

"""A real server, with OpenAI's own client and a browser."""

import asyncio
import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from starlette.requests import Request

import actwise
from actwise.cli.main import main
from actwise.engine.checkpoints import model_folder
from actwise.serving.app import ChatServer
from actwise.serving.config import ServeConfig
from actwise.serving.serve import serving
from tests import jobs
from tests.browser import chromium, overflow

HELLO = [{"role": "user", "content": "i want a blue chair"}]
MARKUP = "<img src=x onerror=alert(1)> i want a red chair"


@pytest.fixture(scope="module")
def url(cluster, shop_run):
    with serving(ServeConfig(model=str(shop_run), port=jobs.free_port()), print) as url:
        yield url


@pytest.fixture
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


def test_a_chat_gets_what_the_loaded_model_gives_streamed_or_not(client, shop_run):
    model, sent, kept = actwise.load(shop_run), [], []
    (listed,) = client.models.list()
    for text in ("i want a blue chair", "a large one", "how much is it ?"):
        sent.append(asked := {"role": "user", "content": text})
        kept += [asked, expected := model.reply([*kept, asked])]
        message = client.chat.completions.create(model=listed.id, messages=sent).choices[0].message
        assert message.model_dump(exclude_none=True).items() <= expected.items()
        assert message.state == expected["state"] and message.acts
        chunks = list(client.chat.completions.create(model="any", messages=sent, stream=True))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == message.content
        assert chunks[-1].choices[0].finish_reason == "stop"
        sent.append({"role": "assistant", "content": message.content})


def test_concurrent_requests_get_their_own_replies_and_errors(client, shop_run):
    texts = [f"i want a {colour} chair" for colour in ("red", "blue", "green")] * 8 + [" "]

    def state(text):
        try:
            messages = [{"role": "user", "content": text}]
            return (
                client.chat.completions.create(model="", messages=messages).choices[0].message.state
            )
        except openai.BadRequestError:
            return None

    with ThreadPoolExecutor(len(texts)) as pool:
        states = list(pool.map(state, texts))
    assert states == [
        *(reply["state"] for reply in actwise.load(shop_run).replies(texts[:-1])),
        None,
    ]


def post(url, body, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, content, {"Content-Type": "application/json"} | headers)
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.status, json.load(error)


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        (b"{", {}, 400, "Invalid JSON"),
        ({"messages": []}, {}, 400, "messages"),
        ({"messages": [{"role": "robot", "content": "x"}]}, {}, 400, "messages.0.role"),
        ({"messages": HELLO, "n": 2}, {}, 400, "n: "),
        ({"messages": HELLO, "logit_bias": {}}, {}, 400, "not supported"),
        ({"messages": HELLO, "persona": ["x"]}, {}, 400, "does not read `persona`"),
        ({"messages": [{"role": "user", "content": "x" * (1 << 20)}]}, {}, 413, "bytes"),
        ({"messages": HELLO}, {"Content-Type": "text/plain"}, 415, "Content-Type"),
        ({"messages": HELLO}, {"Host": "shop.example"}, 403, "localhost"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_the_protocols_error(url, body, headers, status, message):
    found, answer = post(f"{url}/v1/chat/completions", body, **headers)
    assert found == status and message in answer["error"]["message"]


def test_tagging_equals_the_loaded_models(url, shop_run):
    dialogs = [{"id": 7, "messages": [*HELLO, {"role": "assistant", "content": "which size ?"}]}]
    expected = {"dialogs": actwise.load(shop_run).tag(dialogs)}
    assert post(f"{url}/v1/tag", {"dialogs": dialogs}) == (200, expected)


def test_the_page_chats_and_text_stays_text(url):
    with chromium() as browser:
        page = browser.new_page()
        page.goto(url)
        for count, text in enumerate((MARKUP, "a small one"), start=1):
            page.fill("#message", text)
            page.keyboard.press("Enter")
            page.locator(".assistant").nth(count - 1).wait_for()
        assert (
            page.locator(".user").first.inner_text() == MARKUP and not page.locator("img").count()
        )
        assert "chair.size = small" in page.locator(".facts").last.inner_text()
        assert [overflow(page, width) for width in (390, 1280)] == [0, 0]


def test_with_a_key_only_the_page_is_open(shop_run):
    server = ChatServer(model_folder(str(shop_run)), "shop", "cpu", 1, key="s3cret")

    def status(path, key):
        headers = [(b"host", b"shop.example"), (b"authorization", f"Bearer {key}".encode())]
        scope = {"type": "http", "method": "GET", "path": path, "headers": headers}
        return asyncio.run(server(Request(scope))).status_code

    assert [status("/v1/models", key) for key in ("s3cret", "s3cre", "", "é")] == [200, *[401] * 3]
    assert status("/", "") == 200


def test_another_host_needs_a_key_and_a_taken_port_is_named(url, shop_run, capfd):
    assert main(["serve", f"--model={shop_run}", "--host=192.0.2.1"]) == 2
    assert "ACTWISE_API_KEY" in capfd.readouterr().err
    assert main(["serve", f"--model={shop_run}", f"--port={url.rpartition(':')[2]}"]) == 2
    assert "already in use" in capfd.readouterr().err

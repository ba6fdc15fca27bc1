import pytest

import actwise
from actwise.serving.protocol import ChatRequest
from actwise.serving.responder import Responder, Turn
from tests import jobs


@pytest.fixture(scope="module")
def run(tmp_path_factory, corpus, llama):
    settings = {"recipe": "sft", "data": corpus, "backbone": llama, "steps": 40, "lr": 1e-2}
    jobs.train_here(
        run := tmp_path_factory.mktemp("sft"), settings, {"batch": 8, "valid_examples": 4}
    )
    return run


def test_a_chat_model_streams_and_its_cached_turns_equal_fresh_ones(run):
    responder, fresh, messages = Responder(actwise.load(run)), actwise.load(run), []
    for text in ("i need a taxi", "for friday please", "thanks for the taxi"):
        messages.append({"role": "user", "content": text})
        heard = []
        request = ChatRequest(messages=messages, stream=True, max_tokens=6)
        (reply,) = responder.answer([Turn(request, heard.append)])
        assert reply.message == fresh.reply(messages, max_tokens=6)
        assert len(heard) == reply.completion_tokens > 0
        assert all(map(reply.message["content"].startswith, heard))
        messages.append({"role": "assistant", "content": reply.message["content"]})
    assert responder.model.recipe._prefixes._tokens > 0

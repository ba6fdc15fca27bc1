"""The MLflow model, behind the request handling of MLflow's own scoring server."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch

import actwise
from actwise.model.spec import SPEC, TOKENIZER, WEIGHTS
from actwise.storage import Location
from actwise.tracking.pyfunc import save_model
from tests import toys

TAXI = [{"role": "user", "content": "i need a taxi"}]
THANKS = [{"role": "user", "content": "thanks for the hotel"}]
LONGER = [
    *TAXI,
    {"role": "assistant", "content": "which day ?"},
    {"role": "user", "content": "today"},
]


@pytest.fixture(scope="module")
def folder(bert, tmp_path_factory):
    """A model with random weights, whose replies differ from dialog to dialog."""
    folder, recipe = tmp_path_factory.mktemp("model"), toys.model("dialog")
    safetensors.torch.save_file(recipe.state_dict(), folder / WEIGHTS)
    (folder / SPEC).write_bytes(recipe.spec.to_json())
    shutil.copy(Path(bert, TOKENIZER), folder)
    return folder


@pytest.fixture(scope="module")
def model(folder, tmp_path_factory):
    import mlflow.pyfunc

    saved = tmp_path_factory.mktemp("pyfunc") / "model"
    save_model(Location.of(folder), saved)
    return mlflow.pyfunc.load_model(str(saved))


@pytest.fixture(scope="module")
def replies(folder):
    replies = actwise.load(str(folder)).replies
    assert len({str(reply) for reply in replies([TAXI, THANKS, LONGER, "messages"])}) == 4
    return replies


def post(model, body, content_type="application/json"):
    from mlflow.pyfunc.scoring_server import invocations

    schema = model.metadata.get_input_schema()
    text = body if isinstance(body, str) else json.dumps(body)
    return json.loads(invocations(text, content_type, model, schema).response)


def test_a_lone_dialog_gets_its_own_reply(model, replies):
    for dialog in (TAXI, THANKS, LONGER):
        assert model.predict({"messages": dialog}) == replies([dialog])
        assert post(model, {"messages": dialog}) == replies([dialog])
    assert model.predict([{"messages": TAXI}, {"messages": LONGER}]) == replies([TAXI, LONGER])


def test_options_are_followed(model, replies):
    expected = replies([TAXI], temperature=1, max_tokens=3)
    assert post(model, {"messages": TAXI, "temperature": 1, "max_tokens": 3}) == expected
    assert expected != replies([TAXI], max_tokens=3)


@pytest.mark.parametrize(
    ("body", "dialogs"),
    [
        ({"inputs": {"messages": LONGER}}, [LONGER]),
        ({"inputs": {"messages": [TAXI, THANKS]}}, [TAXI, THANKS]),
        ({"inputs": [{"messages": TAXI}, {"messages": LONGER}]}, [TAXI, LONGER]),
        ({"instances": [{"messages": LONGER}]}, [LONGER]),
        ({"instances": [{"messages": TAXI}, {"messages": THANKS}]}, [TAXI, THANKS]),
        (
            {"dataframe_records": [{"messages": TAXI}, {"messages": LONGER, "persona": ["bus"]}]},
            [TAXI, LONGER],
        ),
        (
            {"dataframe_split": {"columns": ["messages"], "data": [[TAXI], [LONGER]]}},
            [TAXI, LONGER],
        ),
    ],
)
def test_each_standard_request_body_gets_a_reply_for_each_dialog(model, replies, body, dialogs):
    assert post(model, body) == {"predictions": replies(dialogs) if dialogs else []}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"prompt": "i need a taxi"}, "missing inputs ['messages']"),
        ({"messages": TAXI, "temperature": -1}, "temperature"),
        ({"messages": []}, "at least one message"),
        ({"messages": "i need a taxi"}, "Expected data to be list"),
        ({"messages": [{"content": "hello"}]}, "messages.0.role"),
        ({"messages": [*TAXI, {"role": "customer", "content": "x"}]}, "messages.1.role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages.0.content"),
        ({"messages": TAXI, "persona": [5]}, "at persona"),
        ({"inputs": ["i need a taxi"]}, "messages"),
        ({"inputs": [{"messages": TAXI}, {"messages": [{"text": "hello"}]}]}, "Dialog 2"),
        ({"inputs": {"messages": [TAXI, THANKS], "persona": [["x"]]}}, "each of the 2 dialogs"),
        ({"instances": [{"messages": "one"}, {"messages": "two"}]}, "to be list"),
    ],
)
def test_bad_input_is_a_bad_request_that_names_the_cause(model, body, message):
    from mlflow.exceptions import MlflowException

    with pytest.raises(MlflowException) as refused:
        post(model, body)
    assert refused.value.get_http_status_code() == 400 and message in refused.value.message


def test_messages_that_a_csv_has_turned_into_text_are_not_answered(model):
    from mlflow.exceptions import MlflowException

    with pytest.raises(MlflowException, match="Expected data to be list"):
        post(model, f'messages\n"{TAXI}"\n', "text/csv")

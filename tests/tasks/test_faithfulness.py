"""Identifiers, URLs and unknown values come back as they were written."""

import json
import random

import pytest

import actwise
from actwise.corpus.text.orthography import Orthography
from actwise.tasks.domain import Domain
from tests import jobs

URL = "https://help.acme.com/track"
ACME = Orthography({"i": "I", "acme": "Acme"}, [URL, "$4.99"], capitalises=True)


@pytest.mark.parametrize(
    ("written", "said", "expected"),
    [
        ("order ord-7735 is late.", "Where is ORD-77315?", "Order ORD-77315 is late."),
        ("see https: //help. acme. com/track. i'm acme's bot", "", f"See {URL}. I'm Acme's bot"),
        ("see https: //help. acme. com/trac", "", f"See {URL}"),
        ("sent to jo. b @ mail. org", "It is Jo.B@mail.org.", "Sent to Jo.B@mail.org"),
        ("zip 94110, order ab-1234", "AB-12345 to 94110", "Zip 94110, order AB-12345"),
        ("it is $ 4.99 by 2024, at 10:30", "order 20245", "It is $4.99 by 2024, at 10:30"),
        ("off to paris, [value_name]", "I fly to Paris", "Off to Paris, [value_name]"),
        ("code zz-991", "hello", "Code zz-991"),
    ],
)
def test_a_reply_is_spelt_as_its_sources(written, said, expected):
    assert ACME.restore(written, [said]) == expected


def test_what_a_user_said_first_or_one_dialog_alone_has_is_not_kept():
    dialog = [(False, "It is ORD-11111"), (True, f"Sure, I have ORD-11111. See {URL}.")]
    learnt = Orthography.learn([dialog, dialog, [(True, "Call Zed at 555-0100")]])
    assert learnt == Orthography({"i": "I"}, [URL], True)


def test_a_slot_that_is_no_column_finds_no_row():
    domain = Domain(
        "own", {"shop": ["colour", "order"]}, {"shop": [{"colour": "red", "name": "x"}]}
    )
    assert domain.found("shop", {"shop": {"order": "1"}}) is None
    assert domain.fill("[value_name]", "shop", {"shop": {"order": "1"}}) == "[value_name]"


def identifier(rng):
    return f"ORD-{rng.randrange(10_000, 100_000)}"


def support(rng):
    order, colour = identifier(rng), rng.choice(["red", "blue", "green"])
    turns = [
        (f"Where is my order {order}?", f"Order {order} has shipped. Track it at {URL}.", {}),
        (
            f"I want a {colour} chair too",
            f"A {colour} one. It is in [value_aisle].",
            {"colour": colour},
        ),
    ]
    return [
        message
        for asked, answer, state in turns
        for message in (
            {"role": "user", "content": asked},
            {"role": "assistant", "content": answer, "state": {"order": order} | state},
        )
    ]


@pytest.mark.parametrize("is_task", [False, True])
def test_the_default_preset_gives_unseen_identifiers_back_exactly(is_task, tmp_path):
    rng, data = random.Random(0), tmp_path / "support.jsonl"
    data.write_text("\n".join(json.dumps({"messages": support(rng)}) for _ in range(150)))
    settings = {"task": "own"} if is_task else {"loss": {"state": 0, "kl": 0, "selection": 0}}
    short = {"steps": 200 if is_task else 80, "batch": 8, "valid_examples": 4, "valid_every": 200}
    jobs.train_here(tmp_path / "run", {"data": data}, short, settings)
    model, orders = actwise.load(tmp_path / "run"), [identifier(rng) for _ in range(200)]
    replies = model.replies([f"Where is my order {order}?" for order in orders])
    expected = [f"Order {order} has shipped. Track it at {URL}." for order in orders]
    assert sum(reply["content"] == text for reply, text in zip(replies, expected)) >= 196, replies[
        :3
    ]
    if is_task:
        assert sum(r["state"] == {"main": {"order": o}} for r, o in zip(replies, orders)) >= 196
        first = [{"role": "user", "content": f"Where is my order {orders[0]}?"}, replies[0]]
        reply = model.reply([*first, {"role": "user", "content": "I want a teal chair too"}])
        assert reply["state"] == {"main": {"order": orders[0], "colour": "teal"}}
        assert reply["content"] == "A teal one."

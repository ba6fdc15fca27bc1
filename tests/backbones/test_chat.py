"""Chat models see their own template, and their exports answer as they do."""

import json

import pytest
import torch
import transformers
from torch.testing import assert_close

import actwise
from actwise.batches.layouts import Views
from actwise.batches.sampling import Split
from actwise.convert.export import export
from actwise.errors import UserError
from actwise.model.hardware.compute import Compute
from actwise.recipes.collator import Collator
from tests import jobs, toys
from tests.backbones import families

QUICK = {"steps": 2, "batch": 4, "precision": "fp32", "valid_examples": 4, "max_turn_tokens": 40}
SYSTEM = {"role": "system", "content": "You book  Taxis."}
DIALOG = [
    {"role": "user", "content": "I need a Taxi,  please"},
    {"role": "assistant", "content": "Which day?\nÜbermorgen?"},
    {"role": "user", "content": "Friday"},
]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def training_examples(job):
    split = Split(jobs.shards_of(job), "train")
    return split.read(list(split.everything.by_dialog(0, split.everything.size)), 0)


@pytest.mark.parametrize(
    ("kind", "template", "settings"),
    [
        ("llama", "chatml", {"recipe": "galaxy", "lora": 2}),
        ("qwen3", "reasoning", {"recipe": "galaxy"}),
        ("gemma3_text", "alternating", {"recipe": "sft"}),
        ("mistral", "none", {"recipe": "sft"}),
    ],
)
def test_a_stock_export_gives_the_runs_logits_and_replies(
    tmp_path, corpus, kind, template, settings
):
    backbone = families.write(tmp_path / kind, kind, [corpus], template)
    jobs.train_here(tmp_path / "run", QUICK, settings, {"data": corpus, "backbone": backbone})
    export(str(tmp_path / "run"), str(out := tmp_path / "export"))
    assert not list(out.glob("*.py"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    stock, report = transformers.AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert stock.config.architectures == [type(stock).__name__]
    model = actwise.load(tmp_path / "run")
    for messages in (DIALOG, [SYSTEM, *DIALOG], DIALOG[:1]):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        reply = tokenizer.encode("Booked.", add_special_tokens=False)
        expected = stock(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 :]
        assert_close(model.logits(messages, "Booked."), expected, atol=1e-4, rtol=1e-4)
        written = stock.generate(torch.tensor([prompt]), max_new_tokens=5, min_new_tokens=1)
        text = tokenizer.decode(written[0, len(prompt) :], skip_special_tokens=True)
        assert model.reply(messages, max_tokens=5)["content"] == text.strip()


def test_an_encoders_export_is_a_stock_model(tmp_path, corpus):
    backbone = families.write(tmp_path / "backbone", "modernbert", [corpus], "none")
    jobs.train_here(tmp_path / "run", QUICK, {"data": corpus, "backbone": backbone})
    export(str(tmp_path / "run"), str(tmp_path / "export"))
    stock = transformers.AutoModel.from_pretrained(tmp_path / "export")
    assert_close(stock.state_dict(), actwise.load(tmp_path / "run").recipe.stack.model.state_dict())


def test_a_shared_system_prompt_is_computed_once_and_changes_nothing(tmp_path, llama):
    prompts = ["You book taxis. " * 20] * 5 + ["You book rooms. " * 20]
    records = [
        {"system": prompt, "messages": [DIALOG[0], DIALOG[1] | {"content": f"On day {day}"}]}
        for day, prompt in [*enumerate(prompts), (0, prompts[-1]), (9, "")]
    ]
    records = [r | {"split": "train" if r["system"] else "valid"} for r in records]
    settings = {"data": write(tmp_path / "data.jsonl", records), "backbone": llama}
    jobs.train_here(tmp_path / "run", QUICK, settings)
    with jobs.prepared(tmp_path / "run", QUICK, settings) as job:
        examples = training_examples(job)
    assert len(examples) == 7  # One dialog comes twice, under two prompts.
    model = actwise.load(tmp_path / "run").recipe
    (batch,) = Collator(model, Compute(micro_tokens=9999)).micro_batches(examples, training=False)
    assert len(batch.pack.tokens) < 5 * len(examples[0].turns[0].system)
    found = []
    for micro_tokens in (9999, 1):
        losses = toys.packed_losses(model, examples, Compute(micro_tokens=micro_tokens))
        found.append((losses, [weight.grad.to_dense() for weight in model.parameters()]))
        model.zero_grad()
    assert_close(*found, atol=1e-5, rtol=1e-4)


def test_tool_calls_are_learnt_and_their_results_are_context(tmp_path, llama):
    call = {"type": "function", "function": {"name": "book", "arguments": '{"day": "Friday"}'}}
    tools = [{"type": "function", "function": {"name": "book"}}]
    messages = [
        SYSTEM,
        DIALOG[2],
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "<b>ok</b>"},
        {"role": "assistant", "content": "Booked."},
    ]
    turns = [("human", "Monday"), ("function_call", '{"name": "book"}'), ("observation", "no")]
    shared = [{"from": who, "value": text} for who, text in [*turns, ("gpt", "Sorry.")]]
    data = [
        write(tmp_path / "a.jsonl", [{"messages": messages, "tools": tools, "split": "train"}]),
        write(tmp_path / "b.jsonl", [{"conversations": shared, "split": "train"}]),
        write(tmp_path / "c.jsonl", [{"messages": DIALOG, "split": "valid"}]),
    ]
    settings = QUICK | {"data": data, "backbone": llama, "recipe": "sft", "max_turn_tokens": 99}
    jobs.train_here(tmp_path / "run", settings)
    model = actwise.load(tmp_path / "run")
    with jobs.prepared(tmp_path / "run", settings) as job:
        first, second = sorted(training_examples(job), key=lambda e: not e.turns[0].system)
    said = [[(model.recipe.text(t.tokens), t.is_reply) for t in e.turns] for e in (first, second)]
    called = '<tool_call>\n{"name": "book", "arguments": {"day": "Friday"}}\n</tool_call>'
    answered = "<tool_response>\n<b>ok</b>\n</tool_response>"
    assert said[0] == [("Friday", False), (called, True), (answered, False), ("Booked.", True)]
    assert [is_reply for _, is_reply in said[1]] == [False, True, False, True]
    assert model.as_message(called)["tool_calls"] == [call | {"id": "call_0"}]

    (asked,) = model._with_replies({"messages": messages[:-1], "tools": tools}, ["Booked."])
    packs = [
        model.recipe.collate(model.recipe.pieces_of([example], Views(act=False)), Views()).pack
        for example in (first, asked)
    ]
    assert packs[0].tokens.tolist() == packs[1].tokens.tolist()


def test_a_template_that_cannot_be_followed_is_refused(tmp_path, corpus):
    backbone = families.write(tmp_path / "backbone", "llama", [corpus])
    numbered = families.CHATML.replace("{{ m.role }}", "{{ m.role }} {{ loop.index }}")
    (tmp_path / "backbone/chat_template.jinja").write_text(numbered)
    with pytest.raises(UserError, match="depends on the turn's place"):
        jobs.train_here(tmp_path / "run", QUICK, {"data": corpus, "backbone": backbone})


def test_a_model_without_dropout_gives_the_kl_term_two_views(tmp_path, corpus, llama):
    jobs.train_here(tmp_path, QUICK, {"data": corpus, "backbone": llama})
    assert all(row["loss/kl"] > 0 for row in jobs.rows(tmp_path))


def test_a_task_goes_on_from_a_run_with_adapters(tmp_path, corpus, shop, llama):
    jobs.train_here(tmp_path / "first", QUICK, {"data": corpus, "backbone": llama, "lora": 2})
    task = {
        "model": tmp_path / "first",
        "recipe": "jsa",
        "labeled_ratio": 0.5,
        "lora": 4,
        "lr": 1e-9,
    }
    jobs.train_here(tmp_path / "task", QUICK, shop, task)
    assert not any(
        "inference" in n and "base_layer" in n for n in jobs.last_weights(tmp_path / "task")
    )
    first, tuned = (actwise.load(tmp_path / name) for name in ("first", "task"))
    for backbone in tuned.recipe.backbones().values():
        assert_close(
            backbone.model.layers.state_dict(), first.recipe.stack.model.layers.state_dict()
        )
    assert "state" in tuned.reply("i want a red chair", max_tokens=8)


@pytest.mark.large
@pytest.mark.parametrize(
    "texts",
    [
        ("Ich möchte für Größe {} bezahlen.", "Gerne, die Gebühr beträgt {} Euro. Schönen Tag!"),
        ("你好，我想订{}张去蘇州的票。", "好的，请问您{}点出发吗？"),
    ],
)
def test_text_that_the_default_cannot_spell_picks_a_multilingual_backbone(tmp_path, texts):
    from actwise.recipes.base import Recipe
    from actwise.shards.tokenizer import parse_tokenizer

    roles = ("user", "assistant")
    records = [
        {"messages": [{"role": r, "content": text.format(n)} for r, text in zip(roles, texts)]}
        for n in range(40)
    ]
    data = write(tmp_path / "data.jsonl", records)
    actwise.ingest(data, out=tmp_path / "shards")
    for name, source in (("a", data), ("b", tmp_path / "shards")):
        with jobs.prepared(tmp_path / name, {"data": source}) as job:
            assert "multilingual" in job.config.backbone
            turns = training_examples(job)[0].turns
    with torch.device("meta"):
        model = Recipe(job.spec, None, parse_tokenizer(job.tokenizer))
    said = [{"role": role, "content": model.text(t.tokens)} for role, t in zip(roles, turns)]
    assert {"messages": said} in records

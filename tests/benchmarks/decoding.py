"""A task's whole test set: our decoder, a batched `generate` loop, and plain decoding.

python -m tests.benchmarks.decoding RUN [EVERY], for a run that was fine-tuned from GPT-2.
Plain decoding, one dialog at a time and with no cache, takes every EVERYth dialog and is scaled.
"""

import dataclasses
import sys
from unittest import mock

import torch

import actwise
from actwise.inference.rollout import rollout
from actwise.storage import Location
from actwise.tasks.corpus import TaskCorpus
from tests.benchmarks import gpt2

MOST_TOKENS, BATCH = 80, 64


@torch.no_grad()
def main(run, every=1):
    recipe = actwise.load(run).recipe
    model, eos = gpt2.twin(recipe.spec, recipe.stack).eval(), recipe.spec.eos
    dialogs = TaskCorpus.stored(Location.of(run) / "shards").part("test")
    decoding = dataclasses.replace(recipe.decoding, max_tokens=MOST_TOKENS)

    def batched(examples, *_):
        prompts = list(map(gpt2.flat, recipe.prompts(examples)))
        found = gpt2.in_two_parts(recipe, model, prompts, examples, eos, MOST_TOKENS - 10, BATCH)
        return [tokens[:MOST_TOKENS] for tokens in found]

    def plain(examples, *_):
        (prompt,), forced, tokens = recipe.prompts(examples), recipe.grammar(examples), []
        while len(tokens) < MOST_TOKENS:
            if (token := forced(0, tokens)) is None:
                ids = torch.tensor([gpt2.flat(prompt) + tokens], device=model.device)
                token = int(model(ids, use_cache=False, logits_to_keep=1).logits.argmax())
            if token == eos:
                break
            tokens.append(token)
        return [tokens]

    ours, seconds = gpt2.timed(lambda: rollout(recipe, dialogs, decoding))
    turns = sum(map(len, ours))
    print(f"actwise   {seconds:7.1f} s for {len(dialogs)} dialogs, {turns} turns")
    for name, respond, step, work in (
        ("generate", batched, 1, lambda some: rollout(recipe, some, decoding)),
        (
            "plain",
            plain,
            int(every),
            lambda some: [rollout(recipe, [d], decoding)[0] for d in some],
        ),
    ):
        with mock.patch.object(recipe, "respond", respond):
            found, took = gpt2.timed(lambda work=work, step=step: work(dialogs[::step]))
        took *= turns / sum(map(len, found))
        same = sum(a == b for a, b in zip(found, ours[::step]))
        print(
            f"{name:10}{took:7.1f} s, {took / seconds:.1f}x; {same} of {len(found)} dialogs equal"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A GPT-2 stack's weights in Transformers' model, and the usual batched `generate` over it."""

import time

import torch
import transformers

from actwise.convert.export import transformers_config
from actwise.model.weights import to_transformers


def twin(spec, stack):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**transformers_config(spec)))
    model.transformer.load_state_dict(to_transformers(stack))
    return model.to(stack.slot.device)


def flat(sequence):
    return [int(token) for segment in sequence for token in segment.tokens]


def padded(sequences, device, left=False):
    def pad(values, longest=max(map(len, sequences))):  # noqa: B008
        filling = [0] * (longest - len(values))
        return filling + values if left else values + filling

    inputs = {"input_ids": sequences, "attention_mask": [[1] * len(ids) for ids in sequences]}
    return {
        name: torch.tensor(list(map(pad, rows)), device=device) for name, rows in inputs.items()
    }


def generate(model, prompts, end, most, batch):
    """Greedy, with a cache, in batches of like length. Returns the tokens before `end`."""
    order, found = sorted(range(len(prompts)), key=lambda at: len(prompts[at])), {}
    for first in range(0, len(order), batch):
        rows = order[first : first + batch]
        inputs = padded([prompts[at] for at in rows], model.device, left=True)
        written = model.generate(
            **inputs, max_new_tokens=most, do_sample=False, eos_token_id=end, pad_token_id=end
        )
        for at, tokens in zip(rows, written[:, inputs["input_ids"].shape[1] :].tolist()):
            found[at] = tokens[: tokens.index(end)] if end in tokens else tokens
    return [found[at] for at in range(len(prompts))]


def in_two_parts(recipe, model, prompts, examples, end, most, batch):
    """The state, then the look-up, then the rest."""
    codec, forced = recipe.codec, recipe.grammar(examples)
    states = generate(model, prompts, codec.end_state, recipe.most_state_tokens, batch)
    heads = [[*state, codec.end_state] for state in states]
    for number, head in enumerate(heads):
        for _ in range(codec.looked_up_tokens):
            head.append(forced(number, head))
    rests = generate(
        model, [prompt + head for prompt, head in zip(prompts, heads)], end, most, batch
    )
    return [head + rest for head, rest in zip(heads, rests)]


def timed(work):
    began = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - began

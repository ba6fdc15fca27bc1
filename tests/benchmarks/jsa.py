"""JSA's unlabelled step against the released procedure: `generate`, and six passes with graphs.

python -m tests.benchmarks.jsa RUN [PRECISION], for a run that was fine-tuned from GPT-2. Both of
JSA's models start as that one, and the cache starts as the true latents, so most proposals are
scored. Both sides run in the same precision, by default the hardware's best.
"""

import dataclasses
import itertools
import sys

import torch
import torch.nn.functional as F

import actwise
from actwise.batches.sampling import Split
from actwise.model.hardware.compute import choose_compute
from actwise.recipes.base import REPLIES, random_keys, split_replies
from actwise.recipes.collator import Collator
from actwise.recipes.step import Method, Step
from actwise.recipes.task.jsa import Jsa
from actwise.shards.reading import Shards
from actwise.storage import Location
from tests.benchmarks import gpt2

TURNS = 32


def log_probs(model, sequences, last_label):
    """Each sequence's last segment, from a padded batch with logits at every position."""
    sequences = [[*gpt2.flat(sequence), last_label] for sequence in sequences]
    inputs = gpt2.padded(sequences, model.device)
    logits = model(**inputs).logits[:, :-1]
    nll = F.cross_entropy(
        logits.flatten(0, 1), inputs["input_ids"][:, 1:].flatten(), reduction="none"
    )
    rows = zip(nll.view(len(sequences), -1), sequences, sequences)
    return torch.stack([-row[: len(ids) - 1][-len(p[-1].tokens) :].sum() for row, ids, p in rows])


def released_step(recipe, p, q, adam, examples, compute):
    end = recipe.codec.end_acts
    for ats in itertools.zip_longest(*(example.replies for example in examples)):
        turns = [e._replace(replies=[at]) for e, at in zip(examples, ats) if at is not None]

        @compute.autocast()
        def both(latents, turns=turns):
            whole = list(map(recipe.explained, turns, latents))
            written = [piece.sequences[0] for piece in recipe.pieces_of(whole, REPLIES)]
            inferred = [recipe.proposal(*pair).sequences[0] for pair in zip(turns, latents)]
            return log_probs(p, written, recipe.spec.eos), log_probs(q, inferred, end)

        prompts = [recipe.proposal(e, []).sequences[0] for e in turns]
        with torch.no_grad(), compute.autocast():
            prompts = list(map(gpt2.flat, prompts))
            proposed = gpt2.in_two_parts(recipe, q.eval(), prompts, turns, end, 20, len(turns))
        q.train()
        cached = [recipe.latents[key] for key in random_keys(turns)]
        new, old = (torch.sub(*both(latents)) for latents in (proposed, cached))
        taken = (torch.rand_like(new) < (new - old).exp()).tolist()
        winners = [a if take else b for a, b, take in zip(proposed, cached, taken)]
        (-sum(both(winners)).mean()).backward()
    adam.step()


def our_step(recipe, adam, examples, compute):
    with compute.autocast():
        explored, found = recipe.eval().explore(examples, Step())
    for batch in Collator(recipe.train(), compute).micro_batches(explored):
        recipe.objective(recipe(batch, compute.precision), batch.counts).backward()
    adam.step()
    return found


def main(run, precision=None):
    trained = actwise.load(run).recipe
    options = trained.spec.options | {"context": "markov", "proposals": "greedy", "swap_values": 0}
    recipe = Jsa(
        dataclasses.replace(trained.spec, options=options), Method(dropout=0.1), trained.tokenizer
    )
    recipe.start_from(trained.state_dict())
    recipe.to(trained.device).most_act_tokens = 20
    split = Split(Shards([Location.of(run) / "shards"]), "train")
    labeled = split.read(list(split.everything.by_dialog(0, TURNS)), None)
    examples = [e._replace(turns=[turn._replace(acts=()) for turn in e.turns]) for e in labeled]
    turns = split_replies(examples)
    recipe.latents = {
        key: recipe.parts(e.turns[e.replies[0]])[0] for key, e in zip(random_keys(turns), turns)
    }

    p, q = (gpt2.twin(recipe.spec, recipe.stack).train() for _ in range(2))
    compute = choose_compute(recipe, recipe.device, precision)
    adam = torch.optim.AdamW([*p.parameters(), *q.parameters()], 0.0, fused=True)
    _, theirs = gpt2.timed(lambda: released_step(recipe, p, q, adam, examples, compute))
    adam = torch.optim.AdamW(recipe.parameters(), 0.0, fused=True)
    found, ours = gpt2.timed(lambda: our_step(recipe, adam, examples, compute))
    print(f"released {theirs:.1f} s, actwise {ours:.1f} s: {theirs / ours:.1f}x. {found}")


if __name__ == "__main__":
    main(*sys.argv[1:])

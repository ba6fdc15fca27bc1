"""GALAXY written plainly: one example at a time, padded, in fp32, with dense masks.

It shares only weights with the package, and is what every fast path must equal.
"""

import math

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

HEAD = None


def turn_rows(turns, at, candidate, spec):
    """(token, position, role, turn) rows, and how many of them are head and context."""
    context = []
    history = turns[max(0, at - 15) : at]
    for index, turn in enumerate(history):
        tokens = [*turn.tokens.tolist()[-50:], spec.eos]
        role = int(turn.speaker != turns[at].speaker)
        context += [(token, i, role, len(history) - index) for i, token in enumerate(tokens)]
    context = [(HEAD, 0, 0, 0), *context[-256:]]
    reply = [(token, i, 0, 0) for i, token in enumerate([spec.bos, *candidate.tolist()[:50]])]
    return context + reply, len(context)


def turn_sequence(turns, at, candidate, spec, selecting):
    """Rows, who sees whom, the head's row, and the reply's rows."""
    rows, prefix = turn_rows(turns, at, candidate, spec)
    index = torch.arange(len(rows))
    seen = (index < prefix) | (index <= index[:, None]) | selecting
    return rows, seen, 0, slice(prefix, len(rows))


def window_start(turns, at):
    def rows(first, end):
        return sum(min(len(turn.tokens), 50) + 1 for turn in turns[first:end])

    start = 0
    for now in range(at + 1):
        if rows(start, now) > 384 or now - start > 31:
            start = next(s for s in range(start, now) if rows(s, now) <= 128 and now - s <= 10)
    return start


def dialog_sequence(turns, at, candidate, spec, selecting):
    """The dialog cut off at this reply, and a head that follows it."""
    rows, causal = [], []
    start = window_start(turns, at)
    for number, turn in enumerate([*turns[start:at], turns[at]._replace(tokens=candidate)]):
        tokens = turn.tokens.tolist()
        tokens = [spec.bos, *tokens[:50]] if turn.is_reply else [*tokens[-50:], spec.eos]
        prefix = len(rows)
        rows += [(token, i, turn.speaker % 2, number) for i, token in enumerate(tokens)]
        causal += [turn.is_reply] * len(tokens)
    head = len(rows)
    seen = torch.zeros(head + 1, head + 1, dtype=torch.bool)
    index, number = torch.arange(head), torch.tensor([row[3] for row in rows])
    allowed = (index <= index[:, None]) | ~torch.tensor(causal)[:, None]
    seen[:head, :head] = (number <= number[:, None]) & allowed
    seen[head, : head if selecting else prefix] = seen[head, head] = True
    return [*rows, (HEAD, 0, 0, at - start)], seen, head, slice(prefix, head)


def encode(stack, sequences):
    def embed(token, position, role, turn):
        if token is HEAD:
            return stack.slot
        x = stack.tokens.weight[token] + stack.positions.weight[position] + stack.roles.weight[role]
        return x if stack.turns is None else x + stack.turns.weight[turn]

    inputs = [torch.stack([embed(*row) for row in rows]) for rows, *_ in sequences]
    x = stack.norm(pad_sequence(inputs, batch_first=True))
    batch, longest, heads = len(x), x.shape[1], stack.config.num_heads
    bias = torch.zeros(batch, heads, longest, longest, device=x.device)
    for index, (rows, seen, *_) in enumerate(sequences):
        size = len(rows)
        if stack.turn_bias is not None:
            turn = torch.tensor([row[3] for row in rows])
            distance = (turn[:, None] - turn).clamp(min=0)
            bias[index, :, :size, :size] = 20 * stack.turn_bias[:, distance]
        bias[index, :, :size, :size] += torch.where(seen, 0, -math.inf).to(x.device)
        bias[index, :, :, size:] = -math.inf
    for layer in stack.layers:
        parts = layer.query(x), *layer.key_value(x).chunk(2, -1)
        q, k, v = (part.view(batch, longest, heads, -1).transpose(1, 2) for part in parts)
        weights = (q @ k.mT / math.sqrt(q.shape[-1]) + bias).softmax(-1)
        x = layer.attention_norm(x + layer.out((weights @ v).transpose(1, 2).flatten(2)))
        x = layer.norm(x + layer.down(F.gelu(layer.up(x))))
    return x


def losses(model, examples):
    """The mean of each loss without dropout, where the two views agree and KL is 0."""
    spec = model.spec
    build = turn_sequence if spec.layout == "turn" else dialog_sequence
    tokens, acts, selections = [], [], []
    for turns, replies, negatives, *_ in examples:
        for at in replies:
            true = turns[at].tokens
            sequences = [build(turns, at, true, spec, False)]
            if at in negatives:
                sequences += [build(turns, at, c, spec, True) for c in (true, negatives[at])]
            states = encode(model.stack, sequences)
            heads = [state[head] for state, (_, _, head, _) in zip(states, sequences)]
            logits = states[0, sequences[0][3]] @ model.stack.tokens.weight.T
            logits = logits + model.stack.token_prior
            labels = torch.tensor([*true.tolist(), spec.eos][:51], device=logits.device)
            tokens += F.cross_entropy(logits, labels, reduction="none")
            if turns[at].acts:
                hot = logits.new_tensor([act in turns[at].acts for act in range(len(spec.acts))])
                acts.append(F.binary_cross_entropy_with_logits(model.act_head(heads[0]), hot))
            if at in negatives:
                right, wrong = (model.selection_head(head).sigmoid()[0] for head in heads[1:])
                selections.append(-right.log() - (1 - wrong).log())
    means = {"generation": tokens, "act": acts, "selection": selections}
    return {name: torch.stack(values).mean() for name, values in means.items() if values}

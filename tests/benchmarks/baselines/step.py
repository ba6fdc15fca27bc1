"""GALAXY's step on Transformers' BertModel, with the usual means of making such a loop fast.

    python tests/benchmarks/baselines/step.py DIALOGS.jsonl --layers 12 --width 768 --micro 4

It trains generation, acts and gated KL at dropout 0.3. Micro-batches hold examples of like length,
attention is SDPA, AdamW is fused, and only the labels' positions reach the vocabulary head.
"""

import argparse
import json
import math
import random
import resource
import time
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers

OPEN, CLOSE, SLOT, NUM_ACTS = 1, 2, 101, 20
CONTEXT_TURNS, TURN_TOKENS, CONTEXT_TOKENS = 15, 50, 256
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def turn_inputs(tokens, age):
    """[tokens, 4]: each one's id, position, role and turn."""
    return torch.tensor([[token, at, age % 2, age] for at, token in enumerate(tokens)])


def examples(path):
    """A context and a reply for each of the assistant's turns."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    for record in map(json.loads, Path(path).read_text("utf-8").splitlines()):
        texts = [message["content"] for message in record["messages"]]
        turns = tokenizer(texts, add_special_tokens=False)["input_ids"]
        for at in range(1, len(turns)):
            if record["messages"][at]["role"] == "assistant":
                yield turns[:at][-CONTEXT_TURNS:], turns[at][:TURN_TOKENS]


def encode(history, reply):
    earlier = [
        turn_inputs([*turn[-TURN_TOKENS:], CLOSE], len(history) - at)
        for at, turn in enumerate(history)
    ]
    context = torch.cat([turn_inputs([SLOT], 0), torch.cat(earlier)[-CONTEXT_TOKENS:]])
    return torch.cat([context, turn_inputs([OPEN, *reply], 0)]), torch.tensor([*reply, CLOSE])


class Galaxy(torch.nn.Module):
    def __init__(self, layers, width):
        super().__init__()
        sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width}
        rates = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], 0.3)
        config = transformers.BertConfig(num_attention_heads=width // 64, **sizes, **rates)
        self.encoder = transformers.BertModel(config, add_pooling_layer=False)
        self.ages = torch.nn.Embedding(CONTEXT_TURNS + 1, width)
        self.act_head = torch.nn.Linear(width, NUM_ACTS)

    def forward(self, encoded):
        """The sums of the token loss, and of the act and KL losses."""
        inputs, labels = zip(*encoded)
        padded = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True).to(DEVICE)
        ends, sizes = (torch.tensor([*map(len, some)], device=DEVICE) for some in (inputs, labels))
        places, starts = torch.arange(padded.shape[1], device=DEVICE), (ends - sizes)[:, None]
        visible = (places < starts)[:, None] | (places[:, None] >= places)
        tokens, positions, roles, ages = torch.cat([padded, padded]).unbind(2)
        table = self.encoder.get_input_embeddings()
        states = self.encoder(
            inputs_embeds=table(tokens) + self.ages(ages),
            attention_mask=torch.cat([visible, visible])[:, None],
            token_type_ids=roles,
            position_ids=positions,
        )[0]
        replies = states[: len(inputs)][(places >= starts) & (places < ends[:, None])]
        logits, targets = (replies @ table.weight.T).float(), torch.cat(labels).to(DEVICE)
        acts = self.act_head(states[:, 0]).float()
        first, second = F.log_softmax(acts, 1).chunk(2)
        entropy = torch.special.entr(first.detach().exp()).sum(1)
        gate = 1 - (entropy + entropy.log()) / math.log(NUM_ACTS)
        divergence = ((first.exp() - second.exp()) * (first - second)).sum(1) / 2
        policy = F.softplus(acts).mean(1).sum() / 2 + 5 * gate.clamp(0, 1) @ divergence
        return F.cross_entropy(logits, targets, reduction="sum"), policy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialogs")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--micro", type=int, default=4)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--fp32", action="store_true")
    flags = parser.parse_args()
    pool, rng = list(examples(flags.dialogs)), random.Random(0)
    batches = [[encode(*e) for e in rng.sample(pool, flags.batch)] for _ in range(flags.steps + 1)]
    model = Galaxy(flags.layers, flags.width).to(DEVICE)
    optimizer, clock = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True), []
    for batch in batches:
        batch.sort(key=lambda example: len(example[0]))
        num_labels = sum(len(labels) for _, labels in batch)
        for first in range(0, len(batch), flags.micro):
            with torch.autocast(DEVICE, torch.bfloat16, not flags.fp32):
                generation, policy = model(batch[first : first + flags.micro])
            (generation / num_labels + policy / len(batch)).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()
        norm.item()  # Waits for a GPU.
        clock.append(time.perf_counter())
    speed = flags.steps * flags.batch / (clock[-1] - clock[0])
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(json.dumps({"examples_per_second": speed, "peak_host_gb": memory}))


if __name__ == "__main__":
    main()

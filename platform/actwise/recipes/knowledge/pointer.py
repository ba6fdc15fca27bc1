"""KnowledGPT's selector: an LSTM that points at candidates, one after another, until it stops."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from actwise.generation.cache import padded_indices

STOP = -1
_STATE = 256
Choose = Callable[[int, Tensor], Tensor]
"""From a step and its log-probabilities [examples, candidates + stop] to the picks."""


class Pointer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(width, _STATE)
        self.start, self.stop = (nn.Parameter(torch.randn(width) * 0.02) for _ in range(2))
        self.initial = nn.Parameter(torch.zeros(2, _STATE))
        self.of_candidate = nn.Linear(width, _STATE, bias=False)
        self.of_state = nn.Linear(_STATE, _STATE, bias=False)
        self.score = nn.Linear(_STATE, 1, bias=False)

    def forward(
        self, encodings: Tensor, counts: Sequence[int], steps: int, choose: Choose
    ) -> tuple[Tensor, Tensor]:
        """Each example's picks [examples, steps], ended by STOP, and their total log-probability.

        `encodings` holds each example's candidates in turn. None is picked twice, and the first
        pick is never the stop.
        """
        rows, unused = padded_indices(counts, encodings.device)
        batch_rows, stop = torch.arange(len(counts), device=rows.device), rows.shape[1]
        options = torch.cat([encodings[rows], self.stop.expand(len(counts), 1, -1)], 1)
        keys, x = self.of_candidate(options), self.start.expand(len(counts), -1)
        state = tuple(part.expand(len(counts), -1) for part in self.initial)
        picks, total = [], encodings.new_zeros(len(counts), dtype=torch.float32)
        for step in range(steps):
            state = self.cell(x, state)
            scores = self.score(torch.tanh(keys + self.of_state(state[0])[:, None]))[..., 0].float()
            allowed = torch.cat([unused, unused.new_full((len(counts), 1), step > 0)], 1)
            log_probs = scores.masked_fill(~allowed, -torch.inf).log_softmax(-1)
            pick = choose(step, log_probs) % (stop + 1)
            total, x = total + log_probs[batch_rows, pick], options[batch_rows, pick]
            unused = unused & (torch.arange(stop, device=rows.device) != pick[:, None])
            unused = unused & (pick != stop)[:, None]  # After the stop, nothing else is possible.
            picks.append(torch.where(pick == stop, STOP, pick))
        return torch.stack(picks, 1), total


def likeliest(step: int, log_probs: Tensor) -> Tensor:
    return log_probs.argmax(-1)


def sampled(draws: Tensor) -> Choose:
    """`draws` [steps, examples] are uniform in (0, 1]."""

    def choose(step: int, log_probs: Tensor) -> Tensor:
        reach = log_probs.exp().cumsum(-1)
        return torch.searchsorted(reach, draws[step, :, None] * reach[:, -1:]).flatten()

    return choose

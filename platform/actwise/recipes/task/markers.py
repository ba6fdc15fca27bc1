"""First vectors for the tokens that stand for slots, acts and placeholders."""

import re

import torch
from tokenizers import Tokenizer
from torch import Tensor

_MARKER = re.compile(r"<(\w+):(.*)>|\[(value)_(\w+)\]")


def initialise_markers(table: Tensor, known: int, tokenizer: Tokenizer) -> None:
    """A new marker starts at the words of its name, moved as the trained markers of its kind have
    moved from theirs. So what was learnt of some slots carries over to others."""
    kinds: dict[str, dict[int, Tensor]] = {}
    for token, added in tokenizer.get_added_tokens_decoder().items():
        if found := _MARKER.fullmatch(added.content):
            words = " ".join(filter(None, found.groups())).replace("_", " ")
            ids = tokenizer.encode(f" {words}", add_special_tokens=False).ids
            kinds.setdefault(found[1] or found[3], {})[token] = table[ids].mean(0)
    for names in kinds.values():
        drifts = [table[token] - name for token, name in names.items() if token < known]
        drift = torch.stack(drifts).mean(0) if drifts else 0
        for token in (token for token in names if token >= known):
            table[token] = table[token] / 2 + names[token] + drift

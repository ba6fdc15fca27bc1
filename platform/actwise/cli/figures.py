"""How held-out figures are worded."""

from collections.abc import Mapping
from typing import Any

_FIGURES = {
    "token_nll": "token NLL {:.3f}",
    "act_f1": "act F1 {:.3f}",
    "selection_accuracy": "selection accuracy {:.1%}",
}


def describe(figures: Mapping[str, Any], prefix: str = "") -> str:
    values = {form: figures.get(prefix + name) for name, form in _FIGURES.items()}
    return ", ".join(form.format(value) for form, value in values.items() if value is not None)

"""How many tokens a micro-batch holds."""

from actwise.model.spec import Shape
from actwise.model.vocabulary import GPU_ROWS

_GPU_MOST = 1 << 16  # More gains no speed.


def cpu_tokens(shape: Shape) -> int:
    """Enough rows for matrix products to run at full speed, and few enough to stay near cache."""
    return max(1024, (1 << 20) // shape.width)


def gpu_tokens(shape: Shape, parameters: int, card_bytes: int, precision: str) -> int:
    """An estimate that leaves a quarter of the card for fragmentation and communication."""
    state = 24 * parameters  # Weights, gradients, two moments, and ZeRO's and autocast's copies.
    logits = 12 * GPU_ROWS * shape.vocabulary
    activations = shape.layers * (44 * shape.width + 8 * shape.hidden)
    attention_bias = 12 * shape.heads * 768
    row = activations * (1 if precision == "bf16" else 2) + attention_bias
    return max(1024, min(_GPU_MOST, int(0.75 * card_bytes - state - logits) // row))

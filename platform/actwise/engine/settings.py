"""The settings that the engine reads."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from actwise.settings import Settings, Share


class OptimizationSettings(Settings):
    title = "optimisation"
    steps: PositiveInt | None = None
    """Optimiser steps. Default: three epochs, and at least 150."""
    batch: PositiveInt | None = None
    """Examples (predicted replies) per step, over all workers. Default: grows with the GPUs."""
    optimizer: Literal["muon", "adamw"] | None = None
    """`muon` is for the layers' matrices, beside AdamW for the rest. Default: `muon` for GALAXY
    up to a hidden size of 128."""
    lr: PositiveFloat | None = None
    """The peak learning rate. Default: by the model's hidden size, and higher under --lora."""
    warmup: Share = 0.1
    """The share of steps over which the rate rises, before it falls linearly to 0."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled from the gradient, as in AdamW."""
    clip: PositiveFloat = 5.0
    """The limit on the gradient's norm."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Dropout on hidden units and residual branches. Default: by the recipe and the epochs."""
    attention_dropout: bool = False
    """Apply --dropout to a BERT's or GPT-2's attention probabilities too, as the papers do. It
    rules out the fastest attention."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the order of examples, the hidden labels, new weights and dropout."""
    softmax: Literal["sampled", "full"] | None = None
    """Train against about 3,300 tokens at a step, or against all, which is a decoder's default.
    Validation always uses all."""
    precision: Literal["fp32", "bf16"] | None = None
    """Default: bf16 where the hardware has it."""


class ValidationSettings(Settings):
    title = "validation"
    valid_every: PositiveInt | None = None
    """Steps between validations. Default: a quarter of the run, within 50 to 2000."""
    valid_examples: PositiveInt | None = None
    """The most replies that a validation scores. Default: 2048, and 256 for plato."""
    best_by: str = "loss"
    """The validation metric that chooses the run's model, such as token_nll or act_f1."""


class ExecutionSettings(Settings):
    title = "speed, memory and checkpoints"
    zero: Annotated[int, Field(ge=0, le=3)] | None = None
    """The DeepSpeed ZeRO stage, 0 to 3. Default: the lowest from 1 on at which the model fits."""
    bf16_weights: bool | None = None
    """Hold weights and gradients in bf16, beside an fp32 master copy. Default: for a model of 300M
    parameters or more, and under --lora."""
    activation_checkpointing: bool | None = None
    """Compute each layer again in the backward pass. Default: where the model needs it to fit."""
    offload: bool | None = None
    """Keep Adam's state and the master weights in the host's memory. Default: as a last resort."""
    micro_tokens: PositiveInt | None = None
    """Tokens per micro-batch. Lower it to save memory. Default: fitted to the device."""
    compile: bool | None = None
    """Use torch.compile. Default: on GPUs below ZeRO 3, for a run of over four minutes."""
    checkpoint_every: PositiveInt | None = None
    """Also save after every so many steps."""
    checkpoint_minutes: PositiveFloat = 15.0
    """The longest time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    """How many of the latest checkpoints to keep, besides the best."""
    peak_tflops: PositiveFloat | None = None
    """One worker's peak, of which utilisation is a share. Default: a measured matrix product."""


class TrainerSettings(OptimizationSettings, ValidationSettings, ExecutionSettings):
    pass

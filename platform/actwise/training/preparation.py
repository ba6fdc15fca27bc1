"""From a user's settings to a job: the data, the model's spec, and the checks on them."""

from __future__ import annotations

import dataclasses
import math
import tempfile

from actwise.batches.sampling import Sampler, Split
from actwise.corpus.sample import SAMPLE
from actwise.errors import UserError
from actwise.model.spec import TOKENIZER, WEIGHTS, ModelSpec
from actwise.shards.format import Manifest
from actwise.shards.options import IngestOptions
from actwise.shards.reading import Shards, verify
from actwise.shards.tokenizer import fingerprint, read_tokenizer
from actwise.storage import Location
from actwise.training.checkpoints import Checkpoints
from actwise.training.config import FinetuneConfig, PretrainConfig
from actwise.training.data import as_shards, check_fit
from actwise.training.job import Job, mixture
from actwise.training.origin import Origin
from actwise.training.run import SCRATCH
from actwise.training.task_data import task_shards, task_spec
from actwise.training.watcher import Watcher

_FEWEST_LABELED = 0.4
"""Of a batch, by default, where labels are inferred: with fewer true ones they drift."""


def prepare(config: PretrainConfig, run: Location, owner: str, watcher: Watcher) -> Job:
    origin = Origin(config)
    folders = ingested(config, run, watcher, origin)
    acts, is_task = Manifest.read(folders[0]).acts, isinstance(config, FinetuneConfig)
    if is_task:
        _check_task_fit(folders[0], origin)
    else:
        expected = origin.spec.acts if origin.spec else acts
        _check_grounding(config, folders)
        check_fit(folders, origin.name, fingerprint(origin.tokenizer), expected)
    for folder in folders:
        if folder.is_local:  # Remote shards are checked as they are copied.
            verify(folder)
    shards = Shards(folders)
    train, valid = Split(shards, "train", config.labeled_ratio, config.seed), Split(shards, "valid")
    if config.best_by == "act_f1" and not valid.pool(labeled=True).size:
        raise UserError("--best_by act_f1 needs labelled validation replies, and there are none.")
    examples, labeled = train.everything.size, int(train.labeled_replies[train.among].sum())
    if is_task and not labeled:
        raise UserError("Fine-tuning needs some dialogs with states. Raise --labeled_ratio.")
    config = _with_length(config, labeled if config.recipe == "supervised" else examples)
    if config.traits.infers and labeled < _FEWEST_LABELED * examples:
        config = config.with_defaults({"labeled_share": _FEWEST_LABELED})
    Sampler(shards, mixture(config))
    watcher.say(
        f"{examples:,} training examples, {labeled:,} of them labelled. {config.steps:,} steps of "
        f"{config.batch} from {origin.name}, in the {config.layout} layout."
    )
    if not labeled and config.loss.kl and config.recipe == "galaxy":
        watcher.say("Without labels the KL term teaches nothing. `--loss.kl 0` would train faster.")
    spec = _spec(config, origin, acts)
    if isinstance(config, FinetuneConfig):
        spec = task_spec(spec, config, folders[0], train)
    return Job(config, run, folders, spec, run / SCRATCH / WEIGHTS, owner)


def ingested(
    config: PretrainConfig, run: Location, watcher: Watcher, origin: Origin | None = None
) -> list[Location]:
    origin = origin or Origin(config)
    if isinstance(config, FinetuneConfig):
        return [task_shards(config, origin, run, watcher)]
    if not config.data:
        watcher.say(
            "No --data was given, so this uses a small model-written sample. For real dialogs:\n"
            "  actwise pretrain --data my_dialogs.jsonl    (or a public corpus: --data sgd)"
        )
    with tempfile.TemporaryDirectory() as copy:
        if origin.folder:  # It may be remote.
            (origin.folder / TOKENIZER).copy_to(Location.of(copy) / TOKENIZER)
        tokenizer = copy if origin.folder else origin.name
        options = config.with_defaults({"tokenizer": tokenizer}).part(IngestOptions)
        return as_shards(config.data or [str(SAMPLE)], options, run, watcher, bool(config.weights))


def stage_backbone(job: Job) -> None:
    """Only the driver fetches the weights. Workers read them from the run, on any node."""
    if not (Checkpoints(job.run).published() and job.backbone_weights.exists()):
        Origin(job.config).weights().copy_to(job.backbone_weights)


def _with_length(config: PretrainConfig, examples: int) -> PretrainConfig:
    assert config.batch
    epochs, fewest, validations = (
        (25, 600, 8) if isinstance(config, FinetuneConfig) else (3, 150, 4)
    )
    steps = math.ceil((config.epochs or epochs) * examples / config.batch)
    steps = config.steps or (steps if config.epochs else max(steps, fewest))
    every = min(max(math.ceil(steps / validations), 50), 2000)
    return config.with_defaults({"steps": steps, "valid_every": every})


def _spec(config: PretrainConfig, origin: Origin, acts: list[str]) -> ModelSpec:
    traits, shape, layout = config.traits, origin.shape, str(config.layout)
    limits = traits.limits
    if layout == "flat":  # Positions run through a window and its reply.
        window = min(limits.window, shape.positions - limits.utterance - 2)
        context = min(limits.context, shape.positions - 1)
        limits = dataclasses.replace(
            limits, context=context, window=window, carried=min(limits.carried, window)
        )
    if min(limits.window, shape.positions) <= limits.utterance:
        raise UserError(f"{origin.name} has {shape.positions} positions, too few for this recipe.")
    return ModelSpec(
        config.recipe,
        layout,
        dataclasses.replace(shape, vocabulary=shape.vocabulary + traits.markers),
        acts,
        *origin.markers(),
        fingerprint(origin.tokenizer),
        limits,
        {"selects": config.loss.selection > 0}
        | (getattr(config, traits.options).model_dump() if traits.options else {}),
    )


def _check_grounding(config: PretrainConfig, folders: list[Location]) -> None:
    kinds = {
        kind for folder in folders for kind in Manifest.read(folder).report.get("grounding", ())
    }
    if (needed := config.traits.needs) and needed not in kinds:
        raise UserError(
            f"--recipe {config.recipe} needs dialogs with `{needed}`, and --data has none. "
            "docs/data.md lists the formats that carry it."
        )
    if "contradiction" in kinds and config.recipe != "bob":
        raise UserError("--data holds inference pairs, which only --recipe bob can learn from.")


def _check_task_fit(folder: Location, origin: Origin) -> None:
    ours, theirs = read_tokenizer(folder / TOKENIZER).get_vocab(), origin.tokenizer.get_vocab()
    if not theirs.items() <= ours.items():
        raise UserError(
            f"{folder} was made for another tokenizer. Give --data the task's own files."
        )

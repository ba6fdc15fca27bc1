"""From a user's settings to a job: a new run's data and model spec, or a stored run's own."""

from __future__ import annotations

import dataclasses
import math

from actwise.batches.layouts import Limits
from actwise.batches.sampling import Sampler, Split
from actwise.errors import UserError
from actwise.model.spec import TOKENIZER, WEIGHTS, ModelSpec
from actwise.recipes.catalog import traits_of
from actwise.shards.reading import Shards, verify
from actwise.shards.tokenizer import fingerprint, read_tokenizer
from actwise.storage import Location
from actwise.training.checkpoints import Checkpoints
from actwise.training.config import FinetuneConfig, PretrainConfig
from actwise.training.data import check_spelling, check_usable, ingested, stored_shards
from actwise.training.defaults import with_preset
from actwise.training.job import Job, mixture
from actwise.training.limits import context_limit, count_cuts, fit_limits
from actwise.training.models import model_folder, read_spec
from actwise.training.origin import Origin
from actwise.training.run import SCRATCH, SUMMARY, RunRecord, check_settings
from actwise.training.state_data import with_states
from actwise.training.task_data import task_spec
from actwise.training.watcher import Watcher

_FEWEST_LABELED = 0.4
"""Of a batch, by default, where labels are inferred: with fewer true ones they drift."""
_FEWEST_LABELED_UNTAGGED = 0.25
"""Of a batch, by default, where no tagger labels the rest."""
_STEPS_FOR_FEW_LABELS = 600


def prepare(
    config: PretrainConfig, run: Location, owner: str, watcher: Watcher, preset: str = "tiny"
) -> Job:
    """A run that has saved a checkpoint goes on as it was recorded. Any other starts afresh."""
    if record := RunRecord.resumable(run):
        return _resumed(config, run, owner, record)
    return _new(with_preset(config, preset), run, owner, watcher)


def stage_backbone(job: Job) -> None:
    """Only the driver fetches the weights. Workers read them from the run, on any node."""
    if not (Checkpoints(job.run).published() and job.backbone_weights.exists()):
        Origin(job.config).weights().copy_to(job.backbone_weights)


def _new(config: PretrainConfig, run: Location, owner: str, watcher: Watcher) -> Job:
    origin = Origin(config)
    folders = ingested(config, run, watcher, origin)
    check_usable(config, folders, origin)
    shards = _opened(folders)
    check_spelling(shards, origin)
    train = Split(shards, "train", config.labeled_ratio, config.seed)
    has_labels = Split(shards, "valid").pool(labeled=True).size
    if config.best_by == "act_f1" and not has_labels:
        raise UserError("--best_by act_f1 needs labelled validation replies, and there are none.")
    examples, labeled = train.everything.size, int(train.labeled_replies[train.among].sum())
    if config.is_task and not labeled:
        raise UserError("Fine-tuning needs some dialogs with states. Raise --labeled_ratio.")
    config = _with_length(config, examples, labeled)
    if config.recipe == "galaxy" and 0 < labeled < examples:
        least = 1 / (config.batch or 1) if config.loss.tag else _FEWEST_LABELED_UNTAGGED
        config = config.with_defaults({"labeled_share": max(labeled / examples, least)})
    if config.traits.infers and labeled < _FEWEST_LABELED * examples:
        config = config.with_defaults({"labeled_share": _FEWEST_LABELED})
    Sampler(shards, mixture(config))

    length_counts = shards.turn_length_counts(train.among, origin.shape.positions)
    limits = fit_limits(config, origin.shape.positions, length_counts)
    config = config.with_defaults(_as_settings(config, limits))
    acts = shards.acts if config.is_task else origin.acts or shards.acts
    spec = _spec(config, origin, acts, limits, bool(labeled))
    tokenizer = origin.tokenizer
    if isinstance(config, FinetuneConfig):
        spec = task_spec(spec, config, folders[0], train)
        tokenizer = read_tokenizer(folders[0] / TOKENIZER)
    elif config.recipe == "galaxy" and config.loss.state:
        spec = with_states(spec, tokenizer, train)
    cuts = count_cuts(length_counts, limits.utterance)
    watcher.say(
        f"{examples:,} training examples, {labeled:,} of them labelled. {config.steps:,} steps of "
        f"{config.batch} from {origin.name}, in the {config.layout} layout. Turns keep up to "
        f"{limits.utterance} tokens, which cuts {cuts['cut_turns']:,} of them."
    )
    if not labeled and config.loss.kl and config.recipe == "galaxy":
        watcher.say("Without labels the KL term teaches nothing. `--loss.kl 0` would train faster.")
    return Job(config, run, folders, spec, tokenizer.to_str(), run / SCRATCH / WEIGHTS, owner, cuts)


def _resumed(given: PretrainConfig, run: Location, owner: str, record: RunRecord) -> Job:
    """Settings that the command leaves out are the recorded ones, whatever today's defaults are.

    More --steps extend a run that has finished.
    """
    if given.is_task != ("task" in record.settings):
        command = "pretrain" if given.is_task else "finetune"
        raise UserError(f"{run} is a run of `actwise {command}`. Choose another --out.")
    length, planned = max([record.settings["steps"], *record.extensions]), record.settings["steps"]
    extends = (run / SUMMARY).exists() and (given.steps or 0) > length
    if extends or given.steps == length:
        given, length = given.model_copy(update={"steps": planned}), given.steps
    check_settings(run, record.settings, given)
    config = type(given).parse(record.settings, given.given())
    spec = read_spec(model_folder(run))
    limits = _as_settings(config, spec.limits)  # The first release recorded them only here.
    check_settings(run, limits, given)
    config = config.with_defaults(limits)
    folders = stored_shards(config, run) if given.data else record.shard_folders(run)
    record.check_data(run, folders)
    shards = _opened(folders)
    length_counts = shards.turn_length_counts(Split(shards, "train").among, spec.shape.positions)
    cuts = count_cuts(length_counts, spec.limits.utterance)
    tokenizer = read_tokenizer(model_folder(run) / TOKENIZER).to_str()
    if extends and not config.dry_run:
        if not Checkpoints(run).published():
            raise UserError(f"{run} has lost its checkpoints. Go on from it with --model instead.")
        record = record.extended(run, length)
    weights = run / SCRATCH / WEIGHTS
    return Job(config, run, folders, spec, tokenizer, weights, owner, cuts, record.extensions)


def _opened(folders: list[Location]) -> Shards:
    for folder in folders:
        if folder.is_local:  # Remote shards are checked as they are copied.
            verify(folder)
    return Shards(folders)


def _as_settings(config: PretrainConfig, limits: Limits) -> dict[str, int]:
    return {
        "max_turn_tokens": limits.utterance,
        "max_context_tokens": context_limit(config, limits),
    }


def _with_length(config: PretrainConfig, examples: int, labeled: int) -> PretrainConfig:
    assert config.batch
    epochs, fewest, validations = (25, 600, 8) if config.is_task else (3, 150, 4)
    if config.recipe == "supervised" or config.labeled_share == 1:
        # A few labels need many passes. They get no more steps than all the dialogs would.
        fewest = max(fewest, min(_STEPS_FOR_FEW_LABELS, epochs * examples // config.batch))
        examples = labeled
    steps = math.ceil((config.epochs or epochs) * examples / config.batch)
    steps = config.steps or (steps if config.epochs else max(steps, fewest))
    every = min(max(math.ceil(steps / validations), 50), 2000)
    return config.with_defaults({"steps": steps, "valid_every": every})


def _spec(
    config: PretrainConfig, origin: Origin, acts: list[str], limits: Limits, has_labels: bool
) -> ModelSpec:
    traits, shape = config.traits, origin.shape
    has_markers = origin.spec and traits_of(origin.spec.recipe).options == traits.options
    if not has_markers:
        shape = dataclasses.replace(shape, vocabulary=shape.vocabulary + traits.markers)
    options = {
        "selects": config.loss.selection > 0,
        "knows_acts": has_labels or bool(origin.acts),
        "inherits_acts": config.is_task or bool(origin.acts),
    }
    if config.is_task and origin.spec:
        options["resets_turn_bias"] = not {"states", "domain"} & origin.spec.options.keys()
    return ModelSpec(
        config.recipe,
        str(config.layout),
        shape,
        acts,
        *origin.markers(),
        fingerprint(origin.tokenizer),
        limits,
        options | config.recipe_options(),
        # GPT-2 has learnt the frequencies itself, as have the first release's models.
        has_token_prior=origin.spec.has_token_prior if origin.spec else shape.family == "bert",
    )

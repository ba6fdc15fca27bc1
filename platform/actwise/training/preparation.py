"""From a user's settings to a job: defaults, data, the backbone, and the checks on them."""

from __future__ import annotations

import math

from tokenizers import Tokenizer

from actwise.batches.sampling import Sampler, Split
from actwise.corpus.sample import SAMPLE
from actwise.errors import UserError
from actwise.model import backbone
from actwise.model.spec import WEIGHTS, ModelSpec
from actwise.shards.format import Manifest
from actwise.shards.options import IngestOptions
from actwise.shards.reading import Shards, verify
from actwise.shards.tokenizer import fingerprint, load_tokenizer
from actwise.storage import Location
from actwise.training.checkpoints import Checkpoints
from actwise.training.config import PRESETS, PretrainConfig
from actwise.training.data import as_shards, check_fit
from actwise.training.job import Job, mixture
from actwise.training.run import SCRATCH
from actwise.training.watcher import Watcher

_DEFAULT_EPOCHS, _FEWEST_STEPS = 3, 150


def with_preset(config: PretrainConfig, default: str) -> PretrainConfig:
    config = config.with_defaults({"preset": default})
    return config.with_defaults(PRESETS[str(config.preset)])


def prepare(config: PretrainConfig, run: Location, owner: str, watcher: Watcher) -> Job:
    assert config.backbone and config.batch
    shape = backbone.read_shape(config.backbone)
    tokenizer = load_tokenizer(config.backbone)
    vocabulary = fingerprint(tokenizer)
    folders = ingested(config, run, watcher)
    acts = Manifest.read(folders[0]).acts
    check_fit(folders, config.backbone, vocabulary, acts)

    for folder in folders:
        if folder.is_local:  # Remote shards are checked as they are copied.
            verify(folder)
    shards = Shards(folders)
    train, valid = Sampler(shards, mixture(config)).split, Split(shards, "valid")
    if config.best_by == "act_f1" and not valid.pool(labeled=True).size:
        raise UserError("--best_by act_f1 needs labelled validation replies, and there are none.")
    examples, labeled = train.everything.size, int(train.labeled_replies[train.among].sum())
    steps = math.ceil((config.epochs or _DEFAULT_EPOCHS) * examples / config.batch)
    steps = config.steps or (steps if config.epochs else max(steps, _FEWEST_STEPS))
    config = config.with_defaults({"steps": steps, "valid_every": min(max(steps // 4, 50), 2000)})
    watcher.say(
        f"{examples:,} training examples, {labeled:,} of them labelled. {steps:,} steps of "
        f"{config.batch} from {config.backbone}, in the {config.layout} layout."
    )
    if not labeled and config.loss.kl:
        watcher.say("Without labels the KL term teaches nothing. `--loss.kl 0` would train faster.")
    bos, eos = _markers(tokenizer, str(config.backbone))
    spec = ModelSpec(config.recipe, config.layout, shape, acts, bos, eos, vocabulary)
    return Job(config, run, folders, spec, run / SCRATCH / WEIGHTS, owner)


def ingested(config: PretrainConfig, run: Location, watcher: Watcher) -> list[Location]:
    if not config.data:
        watcher.say(
            "No --data was given, so this uses a small model-written sample. For real dialogs:\n"
            "  actwise pretrain --data my_dialogs.jsonl    (or a public corpus: --data sgd)"
        )
    options = config.with_defaults({"tokenizer": config.backbone}).part(IngestOptions)
    return as_shards(config.data or [str(SAMPLE)], options, run, watcher, bool(config.weights))


def stage_backbone(job: Job) -> None:
    """Only the driver fetches the weights. Workers read them from the run, on any node."""
    if not (Checkpoints(job.run).published() and job.backbone_weights.exists()):
        Location.of(backbone.fetch(str(job.config.backbone), WEIGHTS)).copy_to(job.backbone_weights)


def _markers(tokenizer: Tokenizer, name: str) -> tuple[int, int]:
    """The ids that open and close a turn: two that no text is ever tokenized into."""
    names = ("[unused0]", "[unused1]", "[unused2]", "[MASK]", "[SEP]")
    ids = [found for token in names if (found := tokenizer.token_to_id(token)) is not None]
    if len(ids) < 2:
        raise UserError(f"The tokenizer of {name} needs two of the tokens {', '.join(names)}.")
    return ids[0], ids[1]

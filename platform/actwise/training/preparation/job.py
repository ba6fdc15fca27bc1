"""From a user's settings to a job: a new run's data and model spec, or a stored run's own."""

import dataclasses
import itertools
from collections.abc import Sequence

from actwise.batches.layouts import Limits
from actwise.batches.sampling import Mixture, Sampler, Split
from actwise.corpus.text.orthography import Orthography
from actwise.engine.checkpoints import Checkpoints, model_folder
from actwise.engine.job import Job
from actwise.engine.settings import TrainerSettings
from actwise.errors import UserError
from actwise.launch.settings import ONE_CPU, Placement
from actwise.model.spec import TOKENIZER, ModelSpec
from actwise.recipes.registry import settings_class
from actwise.recipes.settings import Stage, TrainingData
from actwise.shards.reading import Shards, verify
from actwise.shards.tokenizer import fingerprint, read_tokenizer
from actwise.shards.turn import Ints
from actwise.storage import Location
from actwise.tasks.corpus import TaskCorpus
from actwise.tasks.options import TaskOptions
from actwise.training.config import PretrainConfig
from actwise.training.preparation.data import (
    check_spelling,
    check_usable,
    count_cut_prompts,
    stored_shards,
    with_data,
)
from actwise.training.preparation.defaults import with_batch_for, with_length
from actwise.training.preparation.initial_model import InitialModel
from actwise.training.preparation.limits import context_limit, count_cuts, fit_limits
from actwise.training.run import SUMMARY, RunRecord, check_settings
from actwise.training.watcher import Watcher


@dataclasses.dataclass(frozen=True)
class PreparedJob(Job):
    """With what only the driver reads."""

    config: PretrainConfig
    cuts: dict[str, int]
    """The limit on a turn's tokens, and how many training turns are over it."""


def prepare(
    config: PretrainConfig, run: Location, owner: str, watcher: Watcher, on: Placement = ONE_CPU
) -> PreparedJob:
    """A run that has saved a checkpoint goes on as it was recorded. Any other starts afresh."""
    if record := RunRecord.resumable(run):
        return _resumed(config, run, owner, record)
    gpus = on.workers if on.gpu and not config.batch else 1
    return _new(*with_data(config, on.preset, run, watcher), run, owner, watcher, gpus)


def stage_backbone(job: PreparedJob) -> None:
    """Only the driver fetches the weights. Workers read them from the run, on any node."""
    if not (Checkpoints(job.run).published() and job.backbone_folder.exists()):
        job.backbone_folder.remove()
        InitialModel(job.config).stage(job.backbone_folder)


def _new(
    config: PretrainConfig,
    initial: InitialModel,
    folders: list[Location],
    run: Location,
    owner: str,
    watcher: Watcher,
    gpus: int,
) -> PreparedJob:
    check_usable(config, folders, initial)
    shards = _opened(folders)
    check_spelling(shards, initial)
    train = Split(shards, "train", config.labeled_ratio, config.seed)
    if not Split(shards, "valid").pool(labeled=True).size and config.best_by == "act_f1":
        raise UserError("--best_by act_f1 needs labelled validation replies, and there are none.")
    replies, labeled = train.everything.size, int(train.labeled_replies[train.among].sum())
    if config.is_task and not labeled:
        raise UserError("Fine-tuning needs some dialogs with states. Raise --labeled_ratio.")

    config = with_batch_for(config, gpus, replies)
    config, recipe = with_length(config, replies, labeled), config.recipe_settings
    share = recipe.default_labeled_share(labeled / replies, config.batch or 1)
    length_counts = shards.turn_length_counts(train.among, initial.config.max_positions)
    limits = fit_limits(config, initial, length_counts, int(shards.system_lengths.max()))
    config = config.with_defaults({"labeled_share": share, **_as_settings(config, limits)})
    Sampler(shards, _mixture(config))  # It refuses a share that the data cannot fill.

    data = TrainingData(train, initial.tokenizer, None)
    if config.is_task:
        domain = TaskCorpus.stored(folders[0]).domain
        data = TrainingData(train, read_tokenizer(folders[0] / TOKENIZER), domain)
    acts = shards.acts if config.is_task else initial.acts or shards.acts
    spec = recipe.complete_spec(_spec(config, initial, acts, limits, bool(labeled)), data)
    if not spec.chat_template:
        stored = [manifest.report.get("orthography") for manifest in shards.manifests]
        stored.append(initial.spec and initial.spec.options.get("orthography"))
        spec = spec.with_changes(orthography=vars(Orthography.joined(stored)))
    job = _job(
        config,
        spec,
        data.tokenizer.to_str(),
        folders,
        run,
        owner,
        _cuts(shards, spec, length_counts),
    )
    watcher.say(
        f"{replies:,} training examples, {labeled:,} of them labelled. {config.steps:,} steps of "
        f"{config.batch} from {initial.name}, in the {config.layout} layout. Turns keep up to "
        f"{limits.utterance} tokens, which cuts {job.cuts['cut_turns']:,} of them."
    )
    if advice := recipe.advice(labeled):
        watcher.say(advice)
    return job


def _resumed(given: PretrainConfig, run: Location, owner: str, record: RunRecord) -> PreparedJob:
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
    spec = ModelSpec.read(model_folder(run))
    limits = _as_settings(config, spec.limits)  # The first release recorded them only here.
    check_settings(run, limits, given)
    config = config.with_defaults(limits)
    folders = stored_shards(config, run) if given.data else record.shard_folders(run)
    record.check_data(run, folders)
    shards = _opened(folders)
    length_counts = shards.turn_length_counts(
        Split(shards, "train").among, spec.config.max_positions
    )
    tokenizer = read_tokenizer(model_folder(run) / TOKENIZER).to_str()
    if extends and not config.dry_run:
        if not Checkpoints(run).published():
            raise UserError(f"{run} has lost its checkpoints. Go on from it with --model instead.")
        record = record.extended(run, length)
    spec = spec.with_changes(**config.recipe_settings.options())  # The first release kept fewer.
    return _job(
        config,
        spec,
        tokenizer,
        folders,
        run,
        owner,
        _cuts(shards, spec, length_counts),
        record.extensions,
    )


def _job(
    config: PretrainConfig,
    spec: ModelSpec,
    tokenizer: str,
    shards: list[Location],
    run: Location,
    owner: str,
    cuts: dict[str, int],
    extensions: Sequence[int] = (),
) -> PreparedJob:
    assert config.steps
    recipe = config.recipe_settings
    stages = recipe.stages(config.steps)
    last_share = next(stage.lr_share for stage in reversed(stages) if stage.steps)
    for start, end in itertools.pairwise([config.steps, *extensions]):
        stages.append(Stage(end - start, last_share))
    task = config.part(TaskOptions) if config.is_task else None
    engine = config.part(TrainerSettings), recipe.weights, _mixture(config), stages, task
    return PreparedJob(*engine, spec, tokenizer, shards, run, owner, config, cuts)


def _cuts(shards: Shards, spec: ModelSpec, length_counts: Ints) -> dict[str, int]:
    prompts = {"cut_system_prompts": count_cut_prompts(shards, spec.chat_template)}
    return count_cuts(length_counts, spec.limits.utterance) | prompts


def _mixture(config: PretrainConfig) -> Mixture:
    assert config.batch and config.layout and config.steps
    recipe = config.recipe_settings
    return Mixture(
        batch=config.batch,
        seed=config.seed,
        whole_dialogs=recipe.samples_whole_dialogs(config.layout),
        labeled_ratio=config.labeled_ratio,
        labeled_share=1 if recipe.labeled_only else config.labeled_share,
        labeled_steps=sum(s.steps for s in recipe.stages(config.steps) if s.labeled_only),
        weights=tuple(config.weights),
    )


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


def _spec(
    config: PretrainConfig, initial: InitialModel, acts: list[str], limits: Limits, has_labels: bool
) -> ModelSpec:
    recipe, earlier = config.recipe_settings, initial.spec
    has_markers = earlier and settings_class(earlier.recipe).markers == recipe.markers
    spec = ModelSpec(
        config.recipe,
        str(config.layout),
        initial.config,
        acts,
        *initial.markers(),
        fingerprint(initial.tokenizer),
        limits,
        # GPT-2 has learnt the frequencies itself, as have the first release's models.
        has_token_prior=earlier.has_token_prior if earlier else initial.config.is_encoder,
        chat_template=initial.chat_template,
    )
    return spec.with_changes(
        initial.config.vocab_size + (0 if has_markers else recipe.markers),
        selects=recipe.weights.get("selection", 1) > 0,
        known_tokens=initial.tokenizer.get_vocab_size(),
        knows_acts=has_labels or bool(initial.acts),
        inherits_acts=config.is_task or bool(initial.acts),
        resets_turn_bias=bool(earlier and not {"states", "domain"} & earlier.options.keys()),
        **recipe.options(),
    )

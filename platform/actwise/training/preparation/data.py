"""Turns --data into shard sets, ingesting what is not shards yet, and checks that they suit."""

import tempfile
from collections.abc import Sequence

import numpy as np

from actwise.batches.chat_template import ChatTemplate
from actwise.corpus.io.sample import SAMPLE
from actwise.errors import UserError
from actwise.shards.coverage import CannotSpell, check_coverage, unknown_token_id
from actwise.shards.format import TOKENIZER, Manifest, is_shards
from actwise.shards.options import MULTILINGUAL_TOKENIZER, IngestOptions
from actwise.shards.reading import Shards, joint_acts, used_acts
from actwise.shards.summary import reading_notes
from actwise.shards.tokenizer import fingerprint, read_tokenizer
from actwise.storage import Location
from actwise.tasks.corpus import is_prepared
from actwise.tracking.gauges import Gauges
from actwise.training.config import FinetuneConfig, PretrainConfig
from actwise.training.preparation.defaults import ENGLISH, with_preset
from actwise.training.preparation.initial_model import InitialModel
from actwise.training.preparation.task_data import check_task_files, task_shards
from actwise.training.run import SHARDS
from actwise.training.watcher import Watcher

_SAMPLED_DIALOGS = 1000


def with_data[C: PretrainConfig](
    given: C, preset: str, into: Location, watcher: Watcher
) -> tuple[C, InitialModel, list[Location]]:
    """The settings with their defaults, the model to start from, and a new run's shard sets."""
    config, initial = with_preset(given, preset)
    may_change = not (given.backbone or given.tokenizer) and initial.name in ENGLISH
    try:
        return config, initial, _ingested(config, into, watcher, initial, may_change)
    except CannotSpell:
        if not may_change:
            raise
    watcher.say(f"The text is not all English, so the backbone is {MULTILINGUAL_TOKENIZER}.")
    return with_data(
        given.with_defaults({"backbone": MULTILINGUAL_TOKENIZER}), preset, into, watcher
    )


def _ingested(
    config: PretrainConfig,
    run: Location,
    watcher: Watcher,
    initial: InitialModel,
    checks_accents: bool,
) -> list[Location]:
    """Shards that an earlier, refused command left in the run are replaced."""
    initial.weights()  # A backbone that cannot be used is refused before the ingest, not after.
    is_for_chat = initial.chat_template is not None
    if isinstance(config, FinetuneConfig):
        return [task_shards(config, initial, run, watcher, checks_accents)]
    if not config.data:
        watcher.say(
            "No --data was given, so this uses a small model-written sample. For real dialogs:\n"
            "  actwise pretrain --data my_dialogs.jsonl    (or a public corpus: --data sgd)"
        )
    with tempfile.TemporaryDirectory() as copy:
        if initial.folder:  # It may be remote.
            (initial.folder / TOKENIZER).copy_to(Location.of(copy) / TOKENIZER)
        defaults = {
            "tokenizer": copy if initial.folder else initial.name,
            "system_and_tools": is_for_chat,
        }
        options = config.with_defaults(defaults).part(IngestOptions)
        data, apart = config.data or [str(SAMPLE)], bool(config.weights)
        return as_shards(data, options, run, watcher, apart, initial.acts, checks_accents)


def as_shards(
    data: Sequence[str],
    options: IngestOptions,
    into: Location,
    watcher: Watcher,
    apart: bool = False,
    known_acts: list[str] | None = None,
    checks_accents: bool = False,
) -> list[Location]:
    from actwise.shards.ingest import ingest

    progress = Gauges(into.name).also(watcher.ingesting)
    sets = _shard_sets(data, into, apart)
    for folder, sources in sets:
        if sources:
            manifest = ingest(
                sources,
                folder,
                options,
                progress,
                watcher.say,
                known_acts=known_acts,
                replace_other=True,
                allow_unused_flags=apart,
                checks_accents=checks_accents,
            )
            for note in reading_notes(manifest):
                watcher.say(note)
    return [folder for folder, _ in sets]


def stored_shards(config: PretrainConfig, into: Location) -> list[Location]:
    """What `ingested` made before, if the sources still have the same content."""
    if isinstance(config, FinetuneConfig):
        return [check_task_files(config, into)]
    sets = _shard_sets(config.data or [str(SAMPLE)], into, bool(config.weights))
    for folder, sources in sets:
        if sources and config.data:
            _check_sources(sources, folder, into)
    return [folder for folder, _ in sets]


def check_usable(config: PretrainConfig, folders: list[Location], initial: InitialModel) -> None:
    if config.is_task:
        ours = read_tokenizer(folders[0] / TOKENIZER).get_vocab()
        if not initial.tokenizer.get_vocab().items() <= ours.items():
            raise UserError(
                f"{folders[0]} was made for another tokenizer. Give --data the task's own files."
            )
        return
    acts = initial.acts or joint_acts(list(map(Manifest.read, folders)))
    check_fit(folders, initial.name, fingerprint(initial.tokenizer), acts)
    kinds = {kind for at in folders for kind in Manifest.read(at).report.get("grounding", ())}
    if (needed := config.recipe_settings.needs) and needed not in kinds:
        raise UserError(
            f"--recipe {config.recipe} needs dialogs with `{needed}`, and --data has none. "
            "docs/data.md lists the formats that carry it."
        )
    if "contradiction" in kinds and not config.recipe_settings.reads_inference_pairs:
        raise UserError("--data holds inference pairs, which only --recipe bob can learn from.")


def check_spelling(shards: Shards, initial: InitialModel) -> None:
    """Ingest checks each file. This covers a task's dialogs, and the first release's shards."""
    sample = shards.token_sample(shards.replies > 0, _SAMPLED_DIALOGS)
    sample = sample[sample < initial.tokenizer.get_vocab_size()]  # Without a task's markers.
    unknown = int(np.count_nonzero(sample == unknown_token_id(initial.tokenizer)))
    check_coverage(unknown, len(sample), "--data", initial.name)


def count_cut_prompts(shards: Shards, template: ChatTemplate | None) -> int:
    """The system prompts that are too long. They are refused where there is no place for them."""
    if not template:
        return 0
    if shards.system_lengths.any() and not template.system_closings:
        raise UserError(
            "--data has system prompts, and the backbone's chat template has no fixed place for "
            "one. Choose another backbone, or ingest with --no-system_and_tools."
        )
    return int((shards.system_lengths > template.max_system_tokens).sum())


def check_fit(
    shards: Sequence[Location], model: str, tokenizer_fingerprint: str, acts: list[str]
) -> None:
    """`model` names the owner of the tokenizer, in a form that `--tokenizer` takes."""
    for folder in shards:
        if is_prepared([folder.uri]):
            raise UserError(
                f"{folder} holds a task's shards, which only `actwise finetune` and its models "
                "read. Give --data the dialogs' own files."
            )
        manifest = Manifest.read(folder)
        if manifest.tokenizer_fingerprint != tokenizer_fingerprint:
            raise UserError(
                f"{folder} was tokenized with {manifest.tokenizer}, which is not the tokenizer of "
                f"{model}. Ingest it again with `--tokenizer {model}`."
            )
        known = {act.lower() for act in acts}
        if unknown := [act for act in used_acts(manifest) if act.lower() not in known]:
            raise UserError(
                f"{folder} has the act {unknown[0]!r}, and the acts of {model} are "
                f"{', '.join(acts)}. Ingest it again with an --acts file that maps to those."
            )


def report_trained_on(seen: int, dialogs: int, split: str, watcher: Watcher) -> None:
    """Say how many of the dialogs to score are left out, because the model trained on them."""
    if seen and seen == dialogs:
        raise UserError(
            f"The run trained on all {dialogs:,} {split} dialogs of --data, so their score would "
            "mean nothing. Leave --data out, or give other dialogs."
        )
    if seen:
        watcher.say(f"{seen:,} {split} dialogs are left out, since the run trained on them.")


def _shard_sets(
    data: Sequence[str], into: Location, apart: bool
) -> list[tuple[Location, list[str]]]:
    """Each set's folder, with the sources to make it of: none for shards that exist.

    Sources become one set, free of duplicates between them, unless they must stay `apart`.
    """
    sources = [source for source in data if not is_shards(Location.of(source))]
    sets: list[tuple[Location, list[str]]] = []
    for number, source in enumerate(data, start=1):
        if source not in sources:
            sets.append((Location.of(source), []))
        elif apart:
            sets.append((into / f"{SHARDS}-{number}", [source]))
        elif number == data.index(sources[0]) + 1:
            sets.append((into / SHARDS, sources))
    for folder in (folder for folder, made_of in sets if made_of):
        if any(Location.of(source).is_within(folder) for source in data):
            raise UserError(f"--data is in {folder}, where the run writes. Choose another --out.")
    return sets


def _check_sources(sources: list[str], folder: Location, run: Location) -> None:
    from actwise.corpus.io.sources import list_files, stamp

    files = [file for source in sources for file in list_files(source, run, lambda _: None)]
    before = Manifest.read(folder).report["request"]["files"] if is_shards(folder) else []
    if [stamp(file) for file in files] != [mark for _, mark in before]:
        raise UserError(
            f"{run} was started on other data than {', '.join(sources)}. Give the same data, "
            "or choose another --out."
        )

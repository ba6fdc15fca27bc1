"""What `label` and `suggest` both do first: read the dialogs, and load or fit a tagger."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import safetensors.numpy

from actwise import cluster
from actwise.corpus import checks, limits
from actwise.corpus.acts import Taxonomy
from actwise.corpus.io.files import File
from actwise.corpus.io.sources import list_files, stamp
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import Input, check_format, find_inputs
from actwise.errors import UserError
from actwise.labeling.config import LabelConfig
from actwise.labeling.doubts import doubtful_labels
from actwise.labeling.models import Labeler, read_tagger
from actwise.labeling.parts import Part, as_labels, as_utterances
from actwise.labeling.reading import Dialogs, read_parts, spelt_as_in_files, total
from actwise.lease import lease
from actwise.model.spec import TOKENIZER
from actwise.shards.coverage import check_coverage
from actwise.shards.options import DEFAULT_TOKENIZER
from actwise.shards.pipeline import planning
from actwise.shards.pipeline.jobs import Runner
from actwise.shards.pipeline.request import digest
from actwise.shards.tokenizer import load_tokenizer
from actwise.storage import Location
from actwise.tagging.report import report
from actwise.tagging.tagger import Tagger
from actwise.tagging.utterances import SIDES
from actwise.training.watcher import Watcher

_UNLABELED_TO_LEARN_FROM = 40_000
_BYTES_WORTH_RAY = {False: 256 * limits.MIB, True: 32 * limits.MIB}
"""For a tagger and for a task model. Less input is done before a private cluster would pay."""


@dataclass
class Session:
    config: LabelConfig
    options: ReadOptions
    model: Labeler | None
    inputs: list[Input]
    """Those of --data."""
    extra_inputs: list[Input]
    """Those of --learn_from."""
    runner: Runner
    watcher: Watcher

    def __post_init__(self) -> None:
        self.log = ReadLog(self.options.allow_errors)
        self.parts: list[Part] = []
        self.taxonomy = Taxonomy.load(self.options.acts)

    def read(self) -> None:
        tokenizer, name = self.runner.work / TOKENIZER, self.config.tokenizer or DEFAULT_TOKENIZER
        if self.model:
            (self.model.folder / TOKENIZER).copy_to(tokenizer)
        else:
            tokenizer.write(load_tokenizer(name).to_str().encode())
        reading = self.options, tokenizer, self.runner, self.log
        self.parts = read_parts(self.inputs, *reading)
        parts = self.parts + read_parts(self.extra_inputs, *reading, " what to learn from")
        if not self.parts:
            raise UserError(f"Found no dialogs in {self.inputs[0].file.name}: it has no speech.")
        checks.check_flags_were_used(self.log, self.options)
        checks.check_speakers(self.log, self.options)
        unknown, tokens = total(parts, "unknown_tokens"), total(parts, "tokens")
        check_coverage(unknown, tokens, "--data", self.config.model or name)
        labels = [label for part in parts for label in part.labels]
        if self.model and self.model.has_tagger:
            self.taxonomy = self.taxonomy.with_acts(self.model.spec.acts)
        self.taxonomy = self.taxonomy.fitted(labels)
        self.acts = spelt_as_in_files(self.taxonomy, labels)
        self.dialogs = Dialogs(parts, self.taxonomy)

    @functools.cached_property
    def sample(self) -> pa.RecordBatch:
        return self.dialogs.sample(_UNLABELED_TO_LEARN_FROM)

    @functools.cached_property
    def tagger_file(self) -> Location | None:
        """The model's tagger, or else one fitted here. None if there is no label to learn from."""
        if self.model and self.model.has_tagger:
            return self.model.weights
        file = self.runner.work / "tagger.safetensors"
        if not file.exists() and (labels := as_labels(self.sample, len(self.acts))).any():
            from actwise.tagging.fitting import fit_tagger

            self.watcher.ingesting("Learning", 0, 1)
            arrays = fit_tagger(as_utterances(self.sample), labels).to_stored()
            file.write(safetensors.numpy.save({f"tagger.{k}": v for k, v in arrays.items()}))
        return file if file.exists() else None

    @property
    def tagger(self) -> Tagger | None:
        return read_tagger(self.tagger_file) if self.tagger_file else None

    def side_without_labels(self) -> str | None:
        """One that speaks in the data, and that the tagger knows only by the other's labels."""
        for side, name in enumerate(SIDES):
            if self.tagger and self.tagger.guesses(side):
                return name if side in as_utterances(self.sample).sides else None
        return None

    def check_against_labels(self) -> dict[str, Any]:
        """The tagger's scores on people's labels, and the labels that it finds most doubtful."""
        if not (self.tagger and total(self.dialogs.parts, "labeled")):
            return {"tagger": {}, "doubtful": []}
        messages = self.dialogs.sample(unlabeled=0)
        utterances, labels = as_utterances(messages), as_labels(messages, len(self.acts))
        probabilities = self.tagger.unbiased_probabilities(utterances)
        inputs = [*self.inputs, *self.extra_inputs]
        return {
            "tagger": report(utterances, probabilities, labels, self.acts),
            "doubtful": doubtful_labels(messages, probabilities, labels, self.acts, inputs),
        }


@contextlib.contextmanager
def opened(config: LabelConfig, watcher: Watcher) -> Iterator[Session]:
    """Finished jobs wait in a hidden folder beside --out, so that a stopped command resumes."""
    check_format(config.format)
    out, model = Location.of(config.out), Labeler.of(config.model) if config.model else None
    if model and model.has_tagger and config.learn_from:
        raise UserError(
            "--learn_from does nothing with a --model that has a tagger. Leave one out."
        )
    if config.device == "gpu" and not (model and model.has_states):
        raise UserError("--device gpu does nothing for a tagger, which needs only CPUs.")
    options = config.part(ReadOptions)
    if model:  # It must read text, and name acts, as it learnt to.
        options = ReadOptions.parse(model.read_options, options.changed())
    data, extra = (
        [list_files(source, out, watcher.say) for source in sources]
        for sources in (config.data, config.learn_from)
    )
    files = [[(file.name, stamp(file)) for file in some] for some in (*data, [], *extra)]
    acts = Taxonomy.load(options.acts)
    request = [files, options.dotted(), config.tokenizer, model and model.stamp, repr(acts)]
    folder = out.parent / f".{out.name}.work"
    work = folder / digest(request)
    is_resumable = False
    with _held(folder), Runner(work, watcher.ingesting) as runner:
        try:
            for earlier in folder.children():
                if earlier.name != work.name and not earlier.name.startswith("."):
                    earlier.remove()
            inputs = _inputs(data, options, work / "data")
            extra_inputs = _inputs(extra, options, work / "learn_from")
            size = sum(map(planning.expanded_size, inputs))
            is_large = size > _BYTES_WORTH_RAY[bool(model and model.has_states)]
            runner.uses_ray = bool(config.workers) or is_large or cluster.is_joined()
            runner.workers = config.workers
            yield Session(config, options, model, inputs, extra_inputs, runner, watcher)
        except BaseException as error:
            is_resumable = runner.has_work_to_keep or not isinstance(error, UserError)
            raise
        finally:
            if not is_resumable:
                work.remove()


@contextlib.contextmanager
def _held(folder: Location) -> Iterator[None]:
    """The folder goes only after its lease, whose renewals write into it."""
    try:
        with lease(folder):
            yield
    finally:
        if not folder.children():
            folder.remove()


def _inputs(sources: list[list[File]], options: ReadOptions, folder: Location) -> list[Input]:
    """A file that is named twice counts once."""
    inputs = {
        input.file.name: input
        for number, files in enumerate(sources)
        for input in find_inputs(files, options, folder / str(number))[0]
    }
    return list(inputs.values())

"""Sources to shards: recognise, cut, tokenise, check, select, write, and the manifest last."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers.models import WordPiece

from actwise.corpus import checks
from actwise.corpus.acts import Label, Taxonomy
from actwise.corpus.block import Array
from actwise.corpus.dialog import NOTES
from actwise.corpus.io.files import File
from actwise.corpus.io.sources import list_files
from actwise.corpus.log import ReadLog
from actwise.corpus.recognition import Input, check_format, find_inputs
from actwise.corpus.text.orthography import Dialog, Orthography
from actwise.errors import UserError
from actwise.lease import check_owner
from actwise.outputs import CLAIM
from actwise.shards.coverage import CannotSpell
from actwise.shards.format import SPLITS, TOKENIZER, Manifest, ShardFile
from actwise.shards.options import DEFAULT_TOKENIZER, MULTILINGUAL_TOKENIZER, IngestOptions
from actwise.shards.pipeline import datasets, folder, planning, report, request, selection
from actwise.shards.pipeline.blandness import common_trigrams
from actwise.shards.pipeline.jobs import OnProgress, Runner
from actwise.shards.pipeline.parts import Tokenise
from actwise.shards.pipeline.writing import WriteShard, read_part
from actwise.shards.tokenizer import fingerprint, has_chat_template, load_tokenizer
from actwise.storage import Location

if TYPE_CHECKING:
    import ray.data

type Source = str | os.PathLike[str] | ray.data.Dataset
_SAMPLED_DIALOGS = 1500
_UNPACKED = "unpacked"
_LISTED = 100


def ingest(
    sources: Sequence[Source],
    out: str | Location,
    options: IngestOptions | None = None,
    on_progress: OnProgress | None = None,
    say: Callable[[str], None] = lambda message: None,
    overwrite: bool = False,
    *,
    known_acts: Sequence[str] | None = None,
    replace_other: bool = False,
    allow_unused_flags: bool = False,
    checks_accents: bool = False,
) -> Manifest:
    """Make shards of the sources, or return those that the same request made before.

    `on_progress` gets a stage's name, and how many of its jobs are done of how many. `say` gets
    what the user should read before the work starts, such as a licence.

    `known_acts` are a model's acts: the shards get exactly those, and any other name is refused.
    `replace_other` replaces finished shards of another request, where `overwrite` replaces any.
    `allow_unused_flags` is for options that were given for more sources than these.
    `checks_accents` refuses text that has many, for a caller that can choose another tokenizer.
    """
    options, out = options or IngestOptions(), Location.of(out)
    if not isinstance(sources, Sequence) or isinstance(sources, str):
        sources = [sources]
    if not sources:
        raise UserError("Name at least one source: a file, folder, glob, URI or public corpus.")
    check_format(options.format)
    taxonomy = Taxonomy.load(options.acts)
    names = [_name(source, number) for number, source in enumerate(sources, 1)]
    files = [list_files(str(source), out, say) if _is_path(source) else [] for source in sources]
    excluded = [list_files(source, out, say) for source in options.exclude]
    folder.check_inputs(out, _flat(files + excluded))

    def describe() -> request.Request:
        return request.describe(_flat(files), _flat(excluded), options, taxonomy, known_acts)

    def finished(asked: request.Request) -> Manifest | None:
        manifest = folder.read_manifest(out)
        if manifest is None or overwrite:
            return None
        if (problem := folder.why_not_reusable(out, manifest, asked)) and not replace_other:
            raise UserError(problem)
        return None if problem else manifest

    # Finished shards are returned without the lease, since they may be read-only or in use.
    asked = describe() if all(files) else None
    manifest = finished(asked) if asked else None
    if manifest and not any((out / name).exists() for name in (folder.WORK, CLAIM)):
        return manifest
    folder.read_manifest(out)
    with folder.claimed(out) as owner:
        copies = out / folder.WORK / "datasets"
        try:
            for at, source in enumerate(sources):
                if not _is_path(source):
                    files[at] = datasets.write_files(source, names[at], copies / str(at))
            asked = asked or describe()
            if not (manifest := finished(asked)):
                if known_acts is not None:
                    taxonomy = taxonomy.with_acts(known_acts)
                inputs = list(zip(names, files)), excluded, asked
                new = functools.partial(
                    _Ingest, out, owner, taxonomy, on_progress, allow_unused_flags
                )
                try:
                    manifest = new(options, checks_accents or not options.tokenizer).make_shards(
                        *inputs
                    )
                except CannotSpell:
                    if options.tokenizer:
                        raise
                    say(f"The text is not English, so the tokenizer is {MULTILINGUAL_TOKENIZER}.")
                    other = options.with_defaults({"tokenizer": MULTILINGUAL_TOKENIZER})
                    manifest = new(other, False).make_shards(*inputs)
        finally:
            copies.remove()
            folder.remove_work(out, keep=[] if manifest else (out / folder.WORK).children())
        return manifest


@dataclass
class _Ingest:
    out: Location
    owner: str
    taxonomy: Taxonomy
    on_progress: OnProgress | None
    allow_unused_flags: bool
    options: IngestOptions
    checks_accents: bool
    log: ReadLog = field(init=False)
    runner: Runner = field(init=False)
    passed_over: list[str] = field(default_factory=list)
    samples: dict[Location, list[Dialog]] = field(default_factory=dict)
    """The text of some parts' first dialogs."""

    def make_shards(
        self,
        sources: list[tuple[str, list[File]]],
        excluded: list[list[File]],
        asked: request.Request,
    ) -> Manifest:
        tokenizer = load_tokenizer(self.tokenizer_name)
        is_for_chat = not isinstance(tokenizer.model, WordPiece) and has_chat_template(
            self.tokenizer_name
        )
        self.options = self.options.with_defaults({"system_and_tools": is_for_chat})
        # Jobs name their files in messages, so finished ones are of use only to the same paths.
        paths = [str(file.location) for _, files in sources for file in files]
        work = self.out / folder.WORK / request.digest([asked, fingerprint(tokenizer), paths])
        folder.remove_work(self.out, keep=[work, self.out / folder.WORK / "datasets"])
        (work / TOKENIZER).write(tokenizer.to_str().encode())
        self.log, self.runner = ReadLog(self.options.allow_errors), Runner(work, self.on_progress)
        try:
            with self.runner:
                shards, summary = self._read_and_write(sources, excluded)
        except UserError:
            (work / _UNPACKED).remove()  # A rerun unpacks archives again in any case.
            if not self.runner.has_work_to_keep:
                work.remove()
            raise
        check_owner(self.out, self.owner)
        (work / TOKENIZER).copy_to(self.out / TOKENIZER)
        summary |= {"request": asked, "sources": [name for name, _ in sources]}
        manifest = Manifest(
            self.tokenizer_name, fingerprint(tokenizer), self.taxonomy.acts, shards, summary
        )
        manifest.write(self.out)
        return manifest

    @property
    def tokenizer_name(self) -> str:
        return self.options.tokenizer or DEFAULT_TOKENIZER

    def _read_and_write(
        self, sources: list[tuple[str, list[File]]], excluded: list[list[File]]
    ) -> tuple[list[ShardFile], dict[str, Any]]:
        by_source = [
            (name, self._recognise(files, self.options, f"source-{number}"))
            for number, (name, files) in enumerate(sources)
        ]
        inputs = [input for _, found in by_source for input in found]
        excluded_keys = self._keys_to_exclude(excluded)
        parts = self._tokenise(inputs, self.options, self.log, is_excluded=False)

        if not self.allow_unused_flags:
            checks.check_flags_were_used(self.log, self.options)
        checks.check_speakers(self.log, self.options)
        names = {name: [input.file.name for input in found] for name, found in by_source}
        report.check_spelling(names, self.log, self.tokenizer_name, self.checks_accents)
        self.taxonomy = self.taxonomy.fitted([label for some in parts.values() for label in some])
        indexes = [read_part(part, selection.INDEX) for part in parts]
        if not any(map(len, indexes)):
            raise UserError(f"Found no dialogs in {inputs[0].file.name}: it has no text to read.")
        index = {
            name: np.concatenate([batch[name].to_numpy() for batch in indexes])
            for name in selection.INDEX
        }
        splits, reasons = selection.select(index, excluded_keys, self.options)

        # Earlier shards go only now that the new input is known to be sound.
        check_owner(self.out, self.owner)
        folder.remove_shards(self.out, keep_new=(self.runner.work / "Writing").exists())
        sizes = dict(zip(parts, map(len, indexes)))
        shards, totals = self._write(parts, sizes, splits, reasons)
        is_learnt = (reasons == 0) & (splits == SPLITS.index("train"))
        starts = itertools.accumulate(sizes.values(), initial=0)
        orthography = Orthography.learn(
            dialog
            for part, start in zip(sizes, starts)
            for at, dialog in enumerate(self.samples.get(part, []), start)
            if is_learnt[at]
        )
        totals["orthography"] = vars(orthography)
        return shards, totals | self._account(inputs, reasons)

    def _recognise(self, files: list[File], options: IngestOptions, name: str) -> list[Input]:
        inputs, passed_over = find_inputs(files, options, self.runner.work / _UNPACKED / name)
        self.passed_over += passed_over
        return inputs

    def _keys_to_exclude(self, sources: list[list[File]]) -> Array:
        columns = self.options.columns.model_copy(update={"acts": ""})
        # A benchmark is in its publisher's format, whatever the sources' own is, and counts whole.
        options = self.options.model_copy(update={"format": None, "where": [], "columns": columns})
        inputs = [
            input
            for number, files in enumerate(sources)
            for input in self._recognise(files, options, f"excluded-{number}")
        ]
        log = ReadLog(options.allow_errors)
        parts = self._tokenise(inputs, options, log, is_excluded=True)
        self.log.faults.add(*log.faults.found)
        self.log.used_flags |= log.used_flags
        keys = [read_part(part, ["key"])["key"].to_numpy() for part in parts]
        return np.concatenate([np.empty(0, np.uint64), *keys])

    def _tokenise(
        self, inputs: list[Input], options: IngestOptions, log: ReadLog, is_excluded: bool
    ) -> dict[Location, list[Label]]:
        """The parts, each with the act names that its turns' numbers stand for."""
        runner, what = self.runner, " what to exclude" if is_excluded else ""
        plan = planning.plan(inputs, options, runner, f"Cutting{what}", log)
        sampled = 0 if is_excluded else -(-_SAMPLED_DIALOGS // max(1, len(plan)))
        jobs = [Tokenise(some, options, runner.work / TOKENIZER, sampled) for some in plan]
        parts, stage = {}, f"Tokenising{what}"
        for number, result in enumerate(runner.run(stage, jobs)):
            log.merge_json(result["log"])
            self.samples[runner.folder(stage, number) / "0.arrow"] = result.get("sample", [])
            for name, labels in result["parts"].items():
                parts[runner.folder(stage, number) / name] = [Label(*label) for label in labels]
        return parts

    def _write(
        self,
        parts: dict[Location, list[Label]],
        sizes: dict[Location, int],
        splits: Array,
        reasons: Array,
    ) -> tuple[list[ShardFile], dict[str, Any]]:
        jobs: list[WriteShard] = []
        tokenizer = self.runner.work / TOKENIZER if self.options.write_dropped else None
        acts, end, common = self.taxonomy.acts, 0, None
        if above := self.options.bland_above:
            common = self.runner.work / "common-trigrams"
            common.write(common_trigrams((read_part(part, ["turns"]) for part in parts), above))
        for group in planning.pack(((p, p.info().size) for p in parts), 2 * planning.JOB_BYTES):
            rows = slice(end, end := end + sum(sizes[part] for part in group))
            meanings = {part: list(map(self.taxonomy.meaning, parts[part])) for part in group}
            name = f"shard-{len(jobs):05}"
            jobs.append(
                WriteShard(
                    meanings,
                    splits[rows],
                    reasons[rows],
                    len(acts),
                    self.out,
                    name,
                    tokenizer,
                    common,
                )
            )
        results = [result for result in self.runner.run("Writing", jobs) if result["file"]]
        totals = {
            name: np.sum([result["counts"][name] for result in results], axis=0).tolist()
            for name in results[0]["counts"]
        }
        histogram = dict(zip(acts, totals.pop("acts")))
        notes = {kind: count for kind, count in zip(NOTES, totals.pop("notes")) if count}
        by_split = {
            split: {name: total[code] for name, total in totals.items()}
            for code, split in enumerate(SPLITS)
        }
        shards = [ShardFile(**result["file"]) for result in results]
        return shards, {"splits": by_split, "acts": histogram, "grounding": notes}

    def _account(self, inputs: list[Input], reasons: Array) -> dict[str, Any]:
        faults = self.log.faults.found
        formats = {input.file.name: input.format_name for input in inputs}
        notes = {input.format.note for input in inputs if input.format and input.format.note}
        return {
            "dropped": selection.count_dropped(reasons)
            | ({"malformed": len(faults)} if faults else {}),
            "messages": dict(self.log.messages),
            "formats": dict(Counter(input.format_name for input in inputs)),
            "reading": report.describe_reading(formats, self.log, self.options.mask_contacts),
            "passed_over": self.passed_over,
            "malformed": faults[:_LISTED],
            "notes": sorted(notes),
        }


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike | Location)


def _name(source: Source, number: int) -> str:
    """The source as shown to the user, without credentials."""
    if not _is_path(source):
        return f"dataset-{number}"
    return str(Location.of(str(source))) if "://" in str(source) else str(source)


def _flat(sources: list[list[File]]) -> list[File]:
    return [file for files in sources for file in files]

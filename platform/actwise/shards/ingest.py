"""Sources to shards: list, recognise, cut, tokenise, select, write, and the manifest last."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actwise.corpus.acts import Taxonomy
from actwise.corpus.archives import unpack
from actwise.corpus.block import Array
from actwise.corpus.dialog import NOTES, Faults
from actwise.corpus.files import File
from actwise.corpus.recognition import Input, check_format, recognise
from actwise.corpus.sources import list_files
from actwise.errors import UserError
from actwise.shards import planning, request, selection
from actwise.shards.blandness import common_trigrams
from actwise.shards.format import MANIFEST, SPLITS, TOKENIZER, Manifest, ShardFile
from actwise.shards.jobs import OnProgress, Runner
from actwise.shards.options import DEFAULT_TOKENIZER, IngestOptions
from actwise.shards.parts import Tokenise
from actwise.shards.tokenizer import fingerprint, load_tokenizer
from actwise.shards.writing import DROPPED, WriteShard, read_part
from actwise.storage import Location

WORK = ".unfinished"
_OURS = re.compile(rf"\.?(shard-\d+\.arrow|{MANIFEST}|{TOKENIZER})(\.\w+\.partial)?|{DROPPED}")
_LISTED = 100


def ingest(
    sources: Sequence[str],
    out: str | Location,
    options: IngestOptions | None = None,
    on_progress: OnProgress | None = None,
    say: Callable[[str], None] = lambda message: None,
    overwrite: bool = False,
) -> Manifest:
    """Make shards of the sources, or return those that the same request made before.

    `on_progress` gets a stage's name, and how many of its jobs are done of how many. `say` gets
    what the user should read before the work starts, such as a licence.
    """
    options, out = options or IngestOptions(), Location.of(out)
    if not sources:
        raise UserError("Name at least one source: a file, folder, glob, URI or public corpus.")
    check_format(options.format)
    taxonomy = Taxonomy.load(options.acts)
    files, excluded = (
        [list_files(str(source), out, say) for source in named]
        for named in (sources, options.exclude)
    )
    asked = request.describe(_flat(files), _flat(excluded), options, taxonomy)
    if not overwrite and (out / MANIFEST).exists():
        return _finished(out, asked)
    _check_free(out)
    tokenizer = load_tokenizer(options.tokenizer or DEFAULT_TOKENIZER)
    # Jobs name their files in messages, so finished ones are of use only to the same paths.
    attempt = [asked, fingerprint(tokenizer), [file.name for file in _flat(files)]]
    work = out / WORK / request.digest(attempt)
    for stale in (out / WORK).children():
        if stale != work:
            stale.remove()
    serialised = tokenizer.to_str().encode()
    (work / TOKENIZER).write(serialised)

    with Runner(work, on_progress) as runner:
        run = _Ingest(options, taxonomy, runner, Faults(options.allow_errors))
        inputs = run.recognise(files, options, "sources")
        # A benchmark is in its publisher's format, whatever the sources' own is.
        unforced = options.model_copy(update={"format": None})
        to_exclude = run.recognise(excluded, unforced, "excluded")
        splits, reasons, parts = run.select(inputs, to_exclude)
        _clear(out, work)
        shards, totals = run.write(parts, splits, reasons, out)

    report = totals | run.account(inputs, reasons) | {"request": asked}
    report["sources"] = [str(Location.of(s)) if "://" in s else s for s in map(str, sources)]
    (out / TOKENIZER).write(serialised)
    name = options.tokenizer or DEFAULT_TOKENIZER
    manifest = Manifest(name, fingerprint(tokenizer), taxonomy.acts, shards, report)
    manifest.write(out)
    (out / WORK).remove()
    return manifest


@dataclass
class _Ingest:
    options: IngestOptions
    taxonomy: Taxonomy
    runner: Runner
    faults: Faults
    messages: Counter[str] = field(default_factory=Counter)
    passed_over: list[str] = field(default_factory=list)

    def recognise(
        self, sources: list[list[File]], options: IngestOptions, name: str
    ) -> list[Input]:
        inputs: list[Input] = []
        for number, files in enumerate(sources):
            before = len(inputs)
            for at, packed in enumerate(files):
                for file in unpack(packed, self.runner.work / name / f"{number}-{at}"):
                    if found := recognise(file, options):
                        inputs.append(found)
                    else:
                        self.passed_over.append(file.name)
            if len(inputs) == before:
                raise UserError(
                    f"Found no dialogs in {files[-1].name}"
                    f"{' or the files beside it' if files[1:] else ''}. Name one file to see why."
                )
        return inputs

    def select(
        self, inputs: list[Input], to_exclude: list[Input]
    ) -> tuple[Array, Array, dict[Location, int]]:
        """Each dialog's split and reason to be dropped, and the parts with their dialog counts."""
        excluded = [np.empty(0, np.uint64)]
        for part in self._tokenise(to_exclude, None, " what to exclude"):
            excluded.append(read_part(part, ["key"])["key"].to_numpy())
        self.messages.clear()
        parts = self._tokenise(inputs, self.taxonomy, "")
        indexes = [read_part(part, selection.INDEX) for part in parts]
        if not any(map(len, indexes)):
            raise UserError(f"Found no dialogs in {inputs[0].file.name}: it has no text to read.")
        index = {
            name: np.concatenate([batch[name].to_numpy() for batch in indexes])
            for name in selection.INDEX
        }
        splits, reasons = selection.select(index, np.concatenate(excluded), self.options)
        return splits, reasons, dict(zip(parts, map(len, indexes)))

    def write(
        self, parts: dict[Location, int], splits: Array, reasons: Array, out: Location
    ) -> tuple[list[ShardFile], dict[str, Any]]:
        jobs: list[WriteShard] = []
        tokenizer = self.runner.work / TOKENIZER if self.options.write_dropped else None
        acts, end, common = self.taxonomy.acts, 0, None
        if above := self.options.bland_above:
            common = self.runner.work / "common-trigrams"
            common.write(common_trigrams((read_part(part, ["turns"]) for part in parts), above))
        for group in planning.pack(((p, p.info().size) for p in parts), 2 * planning.JOB_BYTES):
            rows = slice(end, end := end + sum(parts[part] for part in group))
            name = f"shard-{len(jobs):05}"
            jobs.append(
                WriteShard(
                    group, splits[rows], reasons[rows], len(acts), out, name, tokenizer, common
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

    def account(self, inputs: list[Input], reasons: Array) -> dict[str, Any]:
        malformed = {"malformed": len(self.faults.found)} if self.faults.found else {}
        formats = [input.format for input in inputs if input.format]
        return {
            "dropped": selection.count_dropped(reasons) | malformed,
            "messages": dict(self.messages),
            "formats": dict(Counter(input.format_name for input in inputs)),
            "passed_over": self.passed_over,
            "malformed": self.faults.found[:_LISTED],
            "notes": sorted({format.note for format in formats if format.note}),
        }

    def _tokenise(
        self, inputs: list[Input], taxonomy: Taxonomy | None, what: str
    ) -> list[Location]:
        runner, stage = self.runner, f"Tokenising{what}"
        jobs = [
            Tokenise(pieces, self.options, taxonomy, runner.work / TOKENIZER)
            for pieces in planning.plan(inputs, self.options, runner, f"Cutting{what}", self.faults)
        ]
        parts = []
        for number, result in enumerate(runner.run(stage, jobs)):
            self.faults.add(*result["faults"])
            self.messages.update(result["messages"])
            parts += [runner.folder(stage, number) / name for name in result["parts"]]
        return parts


def _finished(out: Location, asked: request.Request) -> Manifest:
    manifest = Manifest.read(out)
    if difference := request.difference(manifest.report["request"], asked):
        raise UserError(
            f"{out} holds shards of other input: {difference}. Choose another --out, or replace "
            "them with `actwise ingest --overwrite`."
        )
    for file in manifest.files:
        if (out / file.name).info().size != file.size:
            raise UserError(
                f"{out / file.name} is missing or cut short. Make the shards again with "
                "`actwise ingest --overwrite`."
            )
    (out / WORK).remove()
    return manifest


def _check_free(out: Location) -> None:
    if out.info().is_file:
        raise UserError(f"{out} is a file. --out takes a new or empty folder.")
    names = [child.name for child in out.children()]
    if names and WORK not in names and MANIFEST not in names:
        raise UserError(
            f"{out} holds other files, such as {names[0]}. Choose a new or empty folder."
        )
    if MANIFEST in names:
        Manifest.read(out)


def _clear(out: Location, work: Location) -> None:
    """Earlier shards go only once the new input is known to be sound, and their manifest first."""
    (out / MANIFEST).remove()
    if not (work / "Writing").exists():
        for child in out.children():
            if _OURS.fullmatch(child.name):
                child.remove()


def _flat(sources: list[list[File]]) -> list[File]:
    return [file for files in sources for file in files]

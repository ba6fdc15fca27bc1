"""The act taxonomy, and the mappings to it from each corpus's own names."""

import dataclasses
import fnmatch
import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml
from rapidfuzz import process
from rapidfuzz.distance import OSA

from actwise.corpus import limits
from actwise.corpus.dialog import split_acts
from actwise.corpus.provenance import NO_LABEL
from actwise.errors import UserError
from actwise.settings import nearest
from actwise.storage import Location

ActMapping = dict[str, list[str]]
_NO_ACT = (*NO_LABEL, "silence", "other")
"""The last two are acts like any other in a taxonomy of the user's own."""
_ACT_WORDS = {"act", "acts", "da", "das", "dialogact", "dialogacts", "speechact"}
_LABEL_WORDS = {"intent", "intents", "label", "labels", "tag", "tags"}
_SHORTEST_MISSPELT = 5
"""Shorter names, such as the tags qy and qw, often differ by one letter on purpose."""


class Label(NamedTuple):
    """An act's name as a file gives it."""

    name: str
    corpus: str | None
    """The built-in mapping that the file's format uses."""
    occurrences: int
    place: str
    """Where it first occurs."""


class _ActsFile(msgspec.Struct, forbid_unknown_fields=True):
    acts: list[str] = []
    mapping: dict[str, str | list[str]] = {}
    corpora: dict[str, dict[str, str | list[str]]] = {}


@dataclass(frozen=True)
class Taxonomy:
    acts: list[str]
    mapping: ActMapping
    """The user's own names. It comes before any corpus's."""
    corpora: dict[str, ActMapping]
    default_corpus: str | None = None
    is_fixed: bool = False
    """Whether --acts or a model gives the acts, so that the files cannot add any."""

    @classmethod
    def load(cls, choice: str | None = None) -> Taxonomy:
        """The built-in taxonomy, with a built-in mapping's name or a YAML file laid over it."""
        built_in = _built_in()
        corpora = {name: _plain(mapping) for name, mapping in built_in.corpora.items()}
        if choice is None or choice in corpora:
            return cls(built_in.acts, {}, corpora, choice, is_fixed=choice is not None)
        if not (file := Location.of(choice)).info().is_file:
            raise UserError(f"--acts {file} is neither a file nor one of {', '.join(corpora)}.")
        own = _read(file)
        acts = [act.strip() for act in own.acts] or built_in.acts
        lowered = {act.lower() for act in acts}
        if len(lowered) < len(acts) or len(acts) > limits.ACTS:
            raise UserError(
                f"{file}: acts must differ from each other, and be at most {limits.ACTS:,}."
            )
        own_corpora = {name: _plain(mapping) for name, mapping in own.corpora.items()}
        for mapping in (_plain(own.mapping), *own_corpora.values()):
            for act in (act for mapped in mapping.values() for act in mapped if act not in lowered):
                raise UserError(f"{file} maps to '{act}', which is not one of {', '.join(acts)}.")
        return cls(acts, _plain(own.mapping), corpora | own_corpora, is_fixed=True)

    def with_acts(self, acts: Sequence[str]) -> Taxonomy:
        """The same mappings, onto a model's acts."""
        return dataclasses.replace(self, acts=list(acts), is_fixed=True)

    def fitted(self, labels: Sequence[Label]) -> Taxonomy:
        """The taxonomy of a corpus: this one, unless the files have act names of their own."""
        own = [
            label
            for label in labels
            if label.corpus not in self.corpora and label.name.strip().lower() not in NO_LABEL
        ]
        fitted = self
        if not self.is_fixed and self._are_another_taxonomy({label.name for label in own}):
            names = _commonest_spellings(own)
            _check_for_slips(own, names)
            if any(label.corpus in self.corpora for label in labels):
                names = {act: act for act in self.acts} | names  # Public corpora map to these.
            fitted = self.with_acts(list(names.values()))
        for label in labels:
            fitted.meaning(label)
        return fitted

    def indices(self, name: str, corpus: str | None) -> list[int] | None:
        """The acts that a native name stands for, or None if it is unknown."""
        name = name.strip().lower()
        for mapping in (self.mapping, self._of_corpus(corpus)):
            patterns = (key for key in mapping if "*" in key and fnmatch.fnmatchcase(name, key))
            key = name if name in mapping else next(patterns, None)
            if key is not None and all(act in self._index for act in mapping[key]):
                return [self._index[act] for act in mapping[key]]
        if name in self._index:
            return [self._index[name]]
        return [] if name in _NO_ACT else None

    def meaning(self, label: Label) -> list[int]:
        """As `indices`, but an unknown name is refused."""
        if (found := self.indices(label.name, label.corpus)) is not None:
            return found
        mapped = self._of_corpus(label.corpus)
        usable = (key for key in mapped if self.indices(key, label.corpus) is not None)
        known = list(dict.fromkeys([*self.acts, *self.mapping, *usable]))
        raise UserError(
            f"{label.place}: unknown act {label.name[:60]!r}.{nearest(label.name.lower(), known)} "
            f"The known acts are {', '.join(known[:100])}. Map other names to them in a YAML file "
            "given with --acts."
        )

    def _are_another_taxonomy(self, names: set[str]) -> bool:
        """One new name that is a letter away from one of these acts is a slip instead."""
        new = {name.strip().lower() for name in names if self.indices(name, None) is None}
        if len(new) != 1:
            return bool(new)
        return not process.extractOne(new.pop(), self.acts, scorer=OSA.distance, score_cutoff=1)

    @functools.cached_property
    def _index(self) -> dict[str, int]:
        return {act.lower(): index for index, act in enumerate(self.acts)}

    def _of_corpus(self, corpus: str | None) -> ActMapping:
        return self.corpora.get(corpus or self.default_corpus or "", {})


def look_like_acts(key: str, values: Sequence[str]) -> bool:
    """Whether a column or key that is not read seems to hold acts, by its name or its values."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", key).lower())
    if not values or {"score", "scores", "confidence", "probability"} & set(words):
        return False
    is_misspelt = OSA.distance("".join(words), "acts") == 1 and key.lower() not in ("facts", "cats")
    if is_misspelt or _ACT_WORDS & set(words):
        return True
    names = {name.lower() for value in values[:200] for name in split_acts(value)} - set(_NO_ACT)
    usual = len(names & set(_built_in().acts))
    return usual >= (1 if _LABEL_WORDS & set(words) else 2) and usual > 0.7 * len(names)


def unread_acts_advice(key: str) -> str:
    return (
        f"{key[:60]!r} seems to hold acts, but is not read. Pass --columns.acts {key[:60]!r} to "
        "read it, or --columns.acts '' to read no acts"
    )


def _commonest_spellings(labels: Sequence[Label]) -> dict[str, str]:
    """Each name in lower case, in alphabetical order, with the spelling that it most often has."""
    counts = Counter[str]()
    for label in labels:
        counts[label.name.strip()] += label.occurrences
    rarest_first = sorted(counts, key=lambda name: (counts[name], name))
    spellings = dict(sorted({name.lower(): name for name in rarest_first}.items()))
    if len(spellings) > limits.ACTS - len(_built_in().acts):
        raise UserError(
            f"The files have {len(spellings):,} different acts, which is past the limit. Name the "
            "right column with --columns.acts."
        )
    return spellings


def _check_for_slips(labels: Sequence[Label], spellings: dict[str, str]) -> None:
    """Refuse a rare name that one wrong, missing or swapped letter sets apart from a common one."""
    counts = Counter[str]()
    places: dict[str, str] = {}
    for label in labels:
        counts[name := label.name.strip().lower()] += label.occurrences
        places.setdefault(name, label.place)
    common = [name for name, count in counts.items() if count >= 3]
    for name, count in counts.items():
        slips = process.extract(name, common, scorer=OSA.distance, score_cutoff=1, limit=None)
        for other, _, _ in slips:
            is_rare = count * (3 if count <= 2 else 20) <= counts[other]
            is_long = max(len(name), len(other)) >= _SHORTEST_MISSPELT
            is_numbered = re.sub(r"\d", "", name) == re.sub(r"\d", "", other)
            if is_rare and is_long and not is_numbered:
                raise UserError(
                    f"{places[name]}: the act {spellings[name]!r} ({count:,} in all) looks like a "
                    f"slip for {spellings[other]!r} ({counts[other]:,}). Correct it, or give "
                    "--acts a YAML file that maps it, or that lists both under `acts`."
                )


@functools.cache
def _built_in() -> _ActsFile:
    return _read(Location.of(Path(__file__).with_name("acts.yaml")))


def _read(file: Location) -> _ActsFile:
    try:
        # The base loader keeps every scalar a string, so that acts named no, yes or 1 survive.
        return msgspec.convert(yaml.load(file.read(), yaml.BaseLoader), _ActsFile)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(
            f"{file} is not a file of `acts`, `mapping` and `corpora`: {error}"
        ) from None


def _plain(mapping: dict[str, str | list[str]]) -> ActMapping:
    return {
        name.strip().lower(): [
            act.strip().lower()
            for act in ([acts] if isinstance(acts, str) else acts)
            if act not in ("", "null", "~")
        ]
        for name, acts in mapping.items()
    }

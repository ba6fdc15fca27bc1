"""The act taxonomy, and the mappings to it from each corpus's own names."""

from __future__ import annotations

import fnmatch
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from actwise.corpus.block import Block, distinct, offsets
from actwise.corpus.turns import Turns
from actwise.errors import UserError
from actwise.settings import nearest
from actwise.storage import Location

Mapping = dict[str, list[str]]
_NO_LABEL = ("", "null", "none", "n/a", "na", "nan", "-", "silence", "other")


class _ActsFile(msgspec.Struct, forbid_unknown_fields=True):
    acts: list[str] = []
    mapping: dict[str, str | list[str]] = {}
    corpora: dict[str, dict[str, str | list[str]]] = {}


@dataclass(frozen=True)
class Taxonomy:
    acts: list[str]
    mapping: Mapping
    """The user's own names. It comes before any corpus's."""
    corpora: dict[str, Mapping]
    default_corpus: str | None = None

    @classmethod
    def load(cls, choice: str | None = None) -> Taxonomy:
        """The built-in taxonomy, with a built-in mapping's name or a YAML file laid over it."""
        built_in = _read(Location.of(Path(__file__).with_name("acts.yaml")))
        corpora = {name: _plain(mapping) for name, mapping in built_in.corpora.items()}
        if choice is None or choice in corpora:
            return cls(built_in.acts, {}, corpora, choice)
        if not (file := Location.of(choice)).info().is_file:
            raise UserError(f"--acts {file} is neither a file nor one of {', '.join(corpora)}.")
        own = _read(file)
        acts = [act.strip().lower() for act in own.acts] or built_in.acts
        if len(set(acts)) < len(acts) or len(acts) > 2**16:
            raise UserError(f"{file}: acts must differ from each other, and be at most 65,536.")
        own_corpora = {name: _plain(mapping) for name, mapping in own.corpora.items()}
        for mapping in (_plain(own.mapping), *own_corpora.values()):
            for act in (act for mapped in mapping.values() for act in mapped if act not in acts):
                raise UserError(f"{file} maps to '{act}', which is not one of {', '.join(acts)}.")
        return cls(acts, _plain(own.mapping), corpora | own_corpora)

    def indices(self, name: str, corpus: str | None) -> list[int] | None:
        """The acts that a native name stands for, or None if it is unknown."""
        name = name.strip().lower()
        for mapping in (self.mapping, self._of_corpus(corpus)):
            patterns = (key for key in mapping if "*" in key and fnmatch.fnmatchcase(name, key))
            key = name if name in mapping else next(patterns, None)
            if key is not None and set(mapping[key]) <= set(self.acts):
                return [self.acts.index(act) for act in mapping[key]]
        if name in self.acts:
            return [self.acts.index(name)]
        return [] if name in _NO_LABEL else None

    def label(self, block: Block, turns: Turns) -> pa.ListArray:
        """Each turn's acts in order: the union over its messages."""
        messages = pc.list_parent_indices(block.messages["acts"]).to_numpy()
        names, name_codes = distinct(block.messages["acts"].flatten())
        corpora, corpus_codes = distinct(block.dialogs["mapping"])
        owners = block.owners[messages]
        kinds, kind_codes = distinct(pa.array(name_codes * len(corpora) + corpus_codes[owners]))
        meanings = []
        for code, kind in enumerate(kinds):
            name, corpus = names[kind // len(corpora)] or "", corpora[kind % len(corpora)]
            meanings.append(self.indices(name, corpus))
            if meanings[-1] is None:
                raise self._unknown(name, corpus, block.place(owners[kind_codes == code][0]))
        acts = pa.array(meanings, pa.list_(pa.int64())).take(kind_codes)
        turn = turns.of_message[messages[pc.list_parent_indices(acts).to_numpy()]]
        pairs = np.sort(turn << 16 | acts.flatten().to_numpy(), kind="stable")
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        sizes = np.bincount(pairs >> 16, minlength=len(turns.owners))
        return pa.ListArray.from_arrays(offsets(sizes), pairs.astype(np.uint16))

    def _of_corpus(self, corpus: str | None) -> Mapping:
        return self.corpora.get(corpus or self.default_corpus or "", {})

    def _unknown(self, name: str, corpus: str | None, place: str) -> UserError:
        usable = (key for key in self._of_corpus(corpus) if self.indices(key, corpus) is not None)
        known = list(dict.fromkeys([*self.acts, *self.mapping, *usable]))
        return UserError(
            f"{place}: unknown act {name[:60]!r}.{nearest(name.lower(), known)} The known acts are "
            f"{', '.join(known)}. Map your own names in a YAML file given with --acts."
        )


def _read(file: Location) -> _ActsFile:
    try:
        # The base loader keeps every scalar a string, so that acts named no, yes or 1 survive.
        return msgspec.convert(yaml.load(file.read(), yaml.BaseLoader), _ActsFile)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(
            f"{file} is not a file of `acts`, `mapping` and `corpora`: {error}"
        ) from None


def _plain(mapping: dict[str, str | list[str]]) -> Mapping:
    return {
        name.strip().lower(): [
            act.strip().lower()
            for act in ([acts] if isinstance(acts, str) else acts)
            if act not in ("", "null", "~")
        ]
        for name, acts in mapping.items()
    }

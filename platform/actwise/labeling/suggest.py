"""The job of `actwise suggest`: the dialogs that a person should label next."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import flags
from actwise.errors import UserError
from actwise.labeling.choosing import by_usefulness, uncertainty_of
from actwise.labeling.config import SuggestConfig
from actwise.labeling.parts import as_utterances, is_labeled
from actwise.labeling.reading import total
from actwise.labeling.session import Session, opened
from actwise.labeling.writers.labels import LabeledInput
from actwise.labeling.writers.worksheet import Chosen, check_form, write_worksheet
from actwise.outputs import check_file
from actwise.storage import Location
from actwise.training.watcher import Watcher

_CANDIDATE_MESSAGES, _CANDIDATES_PER_CHOICE = 200_000, 5


def suggest(config: SuggestConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    """Without a label or a tagger, variety alone decides."""
    watcher, out = watcher or Watcher(), Location.of(config.out)
    with opened(config, watcher) as session:
        check_form(session.inputs, out)
        check_file(out, [input.file.location for input in (*session.inputs, *session.extra_inputs)])
        session.read()
        chosen = [dialog for _, dialog in zip(range(config.count), _best_first(session, config))]
        if not chosen:
            raise UserError("Every dialog of --data has labels, so there is none to suggest.")
        inputs = [
            LabeledInput(
                input, session.options, session.log.file(input.file.name).columns, session.taxonomy
            )
            for input in session.inputs
        ]
        write_worksheet(chosen, inputs, out)
        return {
            "out": str(out),
            "dialogs": len(chosen),
            "turns": sum(len(dialog.addresses) for dialog in chosen),
            **session.check_against_labels(),
        }


def _best_first(session: Session, config: SuggestConfig) -> Iterator[Chosen]:
    mean_length = total(session.parts, "messages") / total(session.parts, "dialogs")
    wanted = round(_CANDIDATES_PER_CHOICE * config.count * mean_length)
    messages = session.dialogs.sample(max(_CANDIDATE_MESSAGES, wanted))
    utterances, keys = as_utterances(messages), messages["dialog_key"].to_numpy()
    # A dialog that came back labelled in another file is done.
    is_candidate = ~np.isin(keys, keys[flags(messages["in_labeled_dialog"])])
    names = pa.array([input.file.name for input in session.inputs])
    is_candidate &= flags(pc.is_in(messages["file"], names))
    uncertainty = np.ones(len(messages), np.float32)
    if tagger := session.tagger:
        uncertainty[:] = uncertainty_of(tagger.probabilities(utterances))
    starts = np.searchsorted(utterances.dialogs, np.arange(utterances.dialogs[-1] + 2))
    taken: set[Any] = set()
    as_weights = (mask.astype(np.float32) for mask in (is_labeled(messages), is_candidate))
    for number in by_usefulness(utterances, uncertainty, *as_weights):
        dialog = messages[starts[number] : starts[number + 1]].to_pydict()
        chosen = Chosen(dialog["file"], dialog["address"], dialog["side"], dialog["text"])
        # Copies teach nothing new, and in one table two dialogs of one id would become one.
        marks = {dialog["dialog_key"][0], *zip(chosen.files, chosen.addresses)}
        if "dialog" in session.log.file(chosen.files[0]).columns:
            marks.add(re.sub(r"^sheet \d+ / ", "", dialog["dialog_id"][0]))
        if not marks & taken:
            taken |= marks
            yield chosen

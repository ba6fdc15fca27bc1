"""A task model's states for the dialogs of a part that have none from a person."""

import functools
import itertools
from collections.abc import Iterator

import pyarrow as pa

from actwise.corpus.text.spelling import State
from actwise.inference.loading import load_model
from actwise.inference.rollout import infer
from actwise.labeling.models import Labeler
from actwise.model.hardware.compute import choose_compute
from actwise.model.hardware.devices import best_device
from actwise.recipes.task.supervised import Supervised
from actwise.storage import Location
from actwise.tasks.dialogs import Said, TaskDialog, exchanges_of
from actwise.tasks.own import conform


def inferred_states(
    messages: pa.RecordBatch, labeler: Labeler, device: str | None, with_acts: bool
) -> Iterator[tuple[int, State, list[str]]]:
    """The row of each reply's last message, the state there, and the model's acts."""
    model = _loaded(labeler.folder, labeler.stamp, device)
    columns = (messages[name].to_pylist() for name in ("dialog", "side", "text", "learn", "state"))
    dialogs, rows = [], []
    for _, group in itertools.groupby(enumerate(zip(*columns)), lambda entry: entry[1][0]):
        entries = list(group)
        if not any(state for _, (*_, state) in entries):
            said = [Said(side, text, learn, row) for row, (_, side, text, learn, _) in entries]
            exchanges = exchanges_of(said)
            dialogs.append(TaskDialog("", list(exchanges.values())))
            rows += list(exchanges)
    conform(dialogs, model.codec.domain)
    with choose_compute(model, model.device).autocast():
        inferred = infer(model, dialogs, with_acts)
    for row, exchange in zip(rows, itertools.chain(*inferred)):
        yield row, exchange.state or {}, list(dict.fromkeys(act.name for act in exchange.acts))


@functools.lru_cache(maxsize=1)
def _loaded(folder: Location, stamp: str, device: str | None) -> Supervised:
    """A worker keeps its model from job to job."""
    model = load_model(folder, best_device(device))
    assert isinstance(model, Supervised)
    return model

"""The job of `actwise label`: the input again, with labels wherever no person has given any."""

from collections import Counter, defaultdict
from typing import Any

from actwise.errors import UserError
from actwise.labeling.config import LabelConfig
from actwise.labeling.predicting import LABELS, Predict
from actwise.labeling.reading import total
from actwise.labeling.session import opened
from actwise.labeling.writers.labels import LabeledInput, LabelFile
from actwise.labeling.writers.outputs import plan_outputs
from actwise.recipes.registry import settings_class
from actwise.storage import Location
from actwise.training.watcher import Watcher

_STAGE = "Labelling"


def label(config: LabelConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    watcher, out = watcher or Watcher(), Location.of(config.out)
    with opened(config, watcher) as session:
        outputs = plan_outputs(session.inputs, out, session.extra_inputs, session.options)
        session.read()
        task_model = session.model if session.model and session.model.has_states else None
        if not (session.tagger_file or task_model):
            raise UserError(
                "--data has no labels to learn from. Give some turns their acts, or pass --model "
                "or --learn_from. `actwise suggest` chooses good dialogs to start with."
            )
        runner, device, gpus = session.runner, config.device, 0
        if task_model and runner.uses_ray and device != "cpu":
            from actwise.launch.placement import place

            runner.connect()
            placement = place(device, config.workers, watcher.say, fewest=1)
            device, gpus = ("gpu", placement.workers) if placement.gpu else ("cpu", 0)
        labeler = session.tagger_file, session.acts, task_model, device
        jobs = [Predict(part, *labeler) for part in session.parts]
        counts, runs = Counter[str](), defaultdict[str, list[LabelFile]](list)
        for job, result in enumerate(runner.run(_STAGE, jobs, gpus=gpus)):
            counts.update(result["counts"])
            for name, batches in result["batches"].items():
                runs[name].append(LabelFile(runner.folder(_STAGE, job) / LABELS, batches))
        labeled = {
            input.file.name: LabeledInput(
                input,
                session.options,
                session.log.file(input.file.name).columns,
                session.taxonomy,
                runs[input.file.name],
                has_scores=bool(session.tagger_file),
                has_states=bool(task_model),
            )
            for input in session.inputs
        }
        for number, output in enumerate(outputs):
            watcher.ingesting("Writing", number, len(outputs))
            output.write([labeled[input.file.name] for input in output.inputs])
        losses = settings_class(task_model.spec.recipe).losses if task_model else ()
        return {
            "out": str(out),
            "dialogs": total(session.parts, "dialogs"),
            "turns": total(session.parts, "messages"),
            "kept_labels": total(session.parts, "labeled"),
            **counts,
            "malformed": session.log.faults.found,
            "reads_replies": not task_model or "inference" in losses,
            "guessed_side": session.side_without_labels(),
            **session.check_against_labels(),
        }

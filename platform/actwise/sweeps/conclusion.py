"""What a finished sweep leaves behind, in its folder and in its parent run in MLflow."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from actwise.engine.checkpoints import MODEL
from actwise.errors import UserError
from actwise.redaction import redact
from actwise.shards.format import Manifest
from actwise.storage import Location
from actwise.sweeps.analysis.findings import has_winner, verdicts
from actwise.sweeps.analysis.questions import answers
from actwise.sweeps.analysis.report import report_html, trials_csv
from actwise.sweeps.analysis.results import Outcome, rank
from actwise.sweeps.folder import BEST, REPORT, TABLE, TRIALS
from actwise.sweeps.space import Space
from actwise.tracking.mlflow_logger import MlflowLogger, MlflowRun, Results
from actwise.training.run import FORMAT_VERSION, SUMMARY, as_yaml
from actwise.training.tracker import description, loggable, name_of, scores_of
from actwise.training.watcher import Watcher

_GATE_EXAMPLES = 512
_NO_WINNER = b"# No winner: the trials learnt too little to rank. These settings led by chance.\n"


def conclude_sweep(
    space: Space,
    folder: Location,
    outcomes: Sequence[Outcome],
    parent: MlflowRun,
    logger: MlflowLogger,
    watcher: Watcher,
) -> dict[str, Any]:
    metric = space.config.best_by
    outcomes = [_with_baselines(outcome, folder) for outcome in outcomes]
    outcomes.sort(key=lambda outcome: outcome.trial.name)
    ranked = rank(outcomes, metric)
    if outcomes:
        (folder / TABLE).write(trials_csv(outcomes).encode())
    if not ranked:
        cause = next((outcome.error for outcome in outcomes if outcome.error), "See its log.txt.")
        raise UserError(f"No trial of {folder} finished. {cause}")
    top, is_winner = ranked[0].best_run(metric).trial, has_winner(ranked, metric)
    model = folder / TRIALS / top.name / MODEL
    settings = as_yaml(space.trial(top.point, 0).config)
    (folder / BEST).write(settings if is_winner else _NO_WINNER + settings)
    shards = [Location.of(name) for name in top.config.data]
    gates = _gates(model, shards) if "gate" in top.config.recipe_settings.options() else {}
    about = f"{' and '.join(parent.datasets)}, from {top.config.model or top.config.backbone}"
    (folder / REPORT).write(
        report_html(folder.name, outcomes, metric, gates, redact(about)).encode()
    )

    findings, best = (
        [*verdicts(ranked, metric), *answers(ranked, metric)],
        ranked[0].best_run(metric),
    )
    results = Results(
        (REPORT, TABLE, BEST),
        description(findings, best.summary, model.parent),
        scores_of(best.summary) | {f"valid/{metric}": ranked[0].mean(metric)},
        {"winner": ranked[0].label() if is_winner else "none"},
        loggable(model),
        model_step=len(outcomes),  # A sweep that has grown may have another winner.
    )
    is_logged = logger.close("FINISHED", results)
    if not is_logged:
        watcher.say(f"MLflow lacks part of this sweep. {logger.remedy}")
    statuses = [outcome.status for outcome in outcomes]
    summary = {
        "run": str(folder),
        "best": top.point if is_winner else None,
        f"valid/{metric}": ranked[0].mean(metric),
        "verdicts": findings,
        "trials": {name: statuses.count(name) for name in ("finished", "stopped", "failed")},
        "model": str(model),
        "command": "finetune" if space.config.task else "pretrain",
        "mlflow_uri": redact(parent.uri),
        "mlflow_run_id": logger.run_id,
        "mlflow_model": f"runs:/{logger.run_id}/model" if is_logged and results.model else None,
    }
    (folder / SUMMARY).write_record(FORMAT_VERSION, summary)
    return summary


def _with_baselines(outcome: Outcome, folder: Location) -> Outcome:
    """The first release's trials recorded neither the validation set's size nor its baselines."""
    if outcome.status != "finished" or "valid/examples" in outcome.summary:
        return outcome
    from actwise.batches.sampling import Split
    from actwise.evaluation.held_out import baselines
    from actwise.evaluation.tasks import first_dialogs
    from actwise.inference.loading import load_model
    from actwise.shards.reading import Shards
    from actwise.tasks.corpus import TaskCorpus

    config = outcome.trial.config
    shards, num_replies = [Location.of(name) for name in config.data], config.valid_examples or 0
    model = load_model(folder / TRIALS / outcome.trial.name / MODEL)
    found = baselines(model, Split(Shards(shards), "valid"), num_replies)
    if config.is_task:
        found["dialogs"] = len(
            first_dialogs(TaskCorpus.stored(shards[0]).part("valid"), num_replies)
        )
    added = {f"valid/{name}": value for name, value in found.items()}
    return dataclasses.replace(outcome, summary=outcome.summary | added)


def _gates(model_folder: Location, shards: Sequence[Location]) -> dict[str, list[float]]:
    """The model's gate on each shard set's validation replies."""
    from actwise.batches.sampling import Split
    from actwise.evaluation.held_out import held_out_gates
    from actwise.inference.loading import load_model
    from actwise.shards.reading import Shards

    model, gates = load_model(model_folder), {}
    for number, folder in enumerate(shards, start=1):
        manifest = Manifest.read(folder)
        if manifest.report["splits"]["valid"]["dialogs"]:
            valid = Split(Shards([folder]), "valid")
            gates[f"{number}. {name_of(manifest)[:40]}"] = held_out_gates(
                model, valid, _GATE_EXAMPLES
            )
    return gates

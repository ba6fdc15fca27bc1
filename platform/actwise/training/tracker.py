"""A run's life in MLflow: its entry there, and the summary that ends it."""

import importlib.metadata
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from actwise.engine.checkpoints import MODEL
from actwise.evaluation.metrics import describe
from actwise.redaction import redact
from actwise.shards.format import Manifest
from actwise.shards.options import IngestOptions
from actwise.storage import Location
from actwise.tracking.client import chosen_experiment, local_store, tracking_uri
from actwise.tracking.mlflow_logger import MlflowLogger, MlflowRun, Results
from actwise.training.config import EXECUTION, PretrainConfig
from actwise.training.run import CONFIG, FORMAT_VERSION, SUMMARY, is_temporary
from actwise.training.unused import unused_settings

_MOST_MODEL_BYTES = 4 << 30


def mlflow_run_for(
    run: Location,
    identity: str,
    config: PretrainConfig,
    shards: list[Location],
    tags: Mapping[str, Any] | None = None,
) -> MlflowRun:
    store = local_store()
    if is_temporary(Location.of(store)) and run.is_local:
        store = Path(run.path) / store.name
    manifests = [Manifest.read(folder) for folder in shards]
    stated = {name: value for name, value in config.changed().items() if name in EXECUTION}
    facts = {f"--{name}": value for name, value in stated.items() if name != "out"} | {
        "out": run,
        "corpus_fingerprint": "+".join(manifest.fingerprint for manifest in manifests),
        "code_version": code_version(),
        **(tags or {}),
    }
    datasets = {name_of(m): (m.fingerprint, str(folder)) for m, folder in zip(manifests, shards)}
    where = tracking_uri(store), config.experiment, identity
    return MlflowRun(*where, run.name, used_settings(config), facts, datasets=datasets)


def name_of(shards: Manifest) -> str:
    """After the last parts of its sources' names."""
    sources = shards.report.get("sources") or [shards.tokenizer]
    return " + ".join(source.rstrip("/").rpartition("/")[2] for source in sources)


def used_settings(config: PretrainConfig) -> dict[str, Any]:
    """Those that decided what was learnt. Ingest's count only where they were changed."""
    skipped = (
        unused_settings(config).keys()
        | dict(IngestOptions.leaves()).keys() - config.changed().keys()
    )
    settings = config.learning().items()
    return {
        name: value for name, value in settings if name not in skipped and value not in (None, [])
    }


def description(headlines: Sequence[str], summary: Mapping[str, Any], run: Location) -> str:
    """In Markdown. All is indented as code, so that no text of a dialog becomes markup."""
    samples = [
        line
        for sample in summary.get("samples", ())
        for line in (f"> {sample['prompt']:.300}", f"< {sample['reply']:.300}", "")
    ]
    model = shlex.quote(str(run))
    commands = [f"actwise {command} --model {model}" for command in ("evaluate", "chat", "serve")]
    sections = {"Result": headlines, "Sample replies": samples, "Next": commands}
    return "\n".join(
        f"**{title}**\n\n" + "".join(f"    {line}\n" for line in "\n".join(lines).splitlines())
        for title, lines in sections.items()
        if lines
    )


def scores_of(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in summary.items() if name.startswith("valid/")}


def loggable(model: Location) -> Location | None:
    """None for a model that is gone, or too large to copy to MLflow unasked."""
    size = sum(file.info().size for file in model.children())
    return model if 0 < size <= _MOST_MODEL_BYTES else None


def conclude(
    run: Location, mlflow_run: MlflowRun, logger: MlflowLogger | None, say: Callable[[str], None]
) -> dict[str, Any]:
    """Bring MLflow up to date with a finished run, unless it already is. Returns the summary."""
    summary = (run / SUMMARY).read_record(FORMAT_VERSION)
    destination = {
        "mlflow_uri": redact(mlflow_run.uri),
        "mlflow_experiment": chosen_experiment(mlflow_run.experiment),
    }
    is_redirected = any(summary.get(key) != value for key, value in destination.items())
    if logger or is_redirected or not summary.get("mlflow_complete"):
        logger = logger or MlflowLogger(mlflow_run, run, say)
        step = summary["best_step"]
        headline = f"Best model, at step {step:,}: {describe(summary, 'valid/')}."
        results = Results(
            (CONFIG, SUMMARY),
            description([headline], summary, run),
            scores_of(summary),
            model=loggable(run / MODEL),
            model_step=step,
        )
        complete = logger.close("FINISHED", results)
        if not complete:
            say(f"MLflow lacks part of this run. {logger.remedy}")
        summary |= destination | {"mlflow_run_id": logger.run_id, "mlflow_complete": complete}
        (run / SUMMARY).write_record(FORMAT_VERSION, summary)
    return summary | {"run": str(run)}


def code_version() -> str:
    """The package's version, and its commit when it runs from a checkout."""
    version, checkout = importlib.metadata.version("actwise"), Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return version
    command = "git describe --always --dirty"
    commit = subprocess.run(command, shell=True, cwd=checkout, capture_output=True, text=True)
    return f"{version} {commit.stdout}".strip()

"""Check this machine or its cluster: versions, GPUs, storage, MLflow and speed."""

from typing import TYPE_CHECKING, Any

from actwise.settings import Settings

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal


class Config(Settings):
    out: str | None = None
    """The folder or URI that runs will go to. Default: ACTWISE_RUNS, or else runs/."""


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.launch.doctor import doctor
    from actwise.storage import Location, runs_folder

    return doctor(Location.of(config.out or runs_folder()))


def show(result: dict[str, Any], terminal: Terminal) -> None:
    for name, node in result["nodes"].items():
        facts = [
            f"{node['cpus']} CPUs",
            f"{node['gpus']} GPUs",
            f"torch {node['versions']['torch']}",
        ]
        if tflops := node.get("tflops"):
            facts.append(f"matrix products at {tflops:.3g} TFLOP/s")
        if bandwidth := node.get("all_reduce_gb_per_second"):
            facts.append(f"all-reduce at {bandwidth:.3g} GB/s")
        terminal.print(f"{name}: {', '.join(facts)}")
    for failure in result["failures"]:
        where = f" on {failure['node']}" if failure["node"] else ""
        terminal.print(f"FAILED {failure['check']}{where}: {failure['problem']}")
        terminal.print(f"  {failure['remedy']}")
    if result["ok"]:
        terminal.print("Versions, GPUs, storage and MLflow are in order.")

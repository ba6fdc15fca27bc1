"""Fine-tune a task-oriented system. Run the same command again to resume."""

from actwise.cli.pretrain import run, show
from actwise.training.config import FinetuneConfig as Config

__all__ = ["Config", "run", "show"]

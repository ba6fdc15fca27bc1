"""Supervised fine-tuning: the assistant's turns are learnt, and nothing else."""

from actwise.recipes.base import Recipe
from actwise.recipes.sft.settings import SftSettings


class Sft(Recipe):
    Settings = SftSettings

"""task=train: fits a model, then scores its best checkpoint."""

from groundtell.tasks.training.placing import placed
from groundtell.tasks.training.settings import Settings

__all__ = ["Settings", "placed", "run"]


def run(settings: Settings) -> None:
    from groundtell.tasks.training.fitting import train  # only now, as it brings in torch

    train(settings)

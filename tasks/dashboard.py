"""task=dashboard: creates a W&B workspace for groundtell's runs."""

from typing import Any

from groundtell.errors import InputError
from groundtell.settings import Section
from groundtell.tasks.settings import TaskSettings
from groundtell.tasks.training.loggers import STEP, wandb_mode

NAME = "groundtell"
# section → panel → the logged keys that it draws
PANELS = {
    "Losses": {
        "Loss": ["train/loss"],
        "Likelihood terms": ["train/cross_entropy", "train/reconstruction", "train/marginal_nll"],
        "Object losses": ["train/cluster", "train/perceptual"],
    },
    "β against KL": {
        "β and the training KL": ["train/beta", "train/kl"],
        "Validation KL, nats per word": ["val/kl", "val/posterior_gap"],
    },
    "Grounding": {
        "Prior against posterior": [
            "val/box_acc/prior",
            "val/box_acc/posterior",
            "val/box_acc/exact_posterior",
        ],
        "Box accuracy against the training-free baselines": [
            "val/box_acc",
            "val/box_acc/largest",
            "val/box_acc/label_match",
            "val/box_acc/evidence",
        ],
    },
    "Captions": {"CIDEr": ["val/cider"], "Perplexity": ["val/perplexity"]},
}


class _Project(Section):
    project: str
    """The W&B project."""
    entity: str | None
    """Its user or team; by default the logged-in user's."""


class Settings(TaskSettings):
    logger: _Project
    """Where the workspace is made."""


def workspace(entity: str, project: str) -> Any:
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError:
        raise InputError("wandb-workspaces is missing. Install groundtell[dashboard].") from None
    sections = [
        spaces.Section(
            name=name,
            is_open=True,
            panels=[panels.LinePlot(title=title, x=STEP, y=[*y]) for title, y in drawn.items()],
        )
        for name, drawn in PANELS.items()
    ]
    by_row = spaces.RunsetSettings(groupby=[spaces.Metric("Group"), spaces.Metric("JobType")])
    return spaces.Workspace(entity, project, name=NAME, sections=sections, runset_settings=by_row)


def run(settings: Settings) -> None:
    import wandb

    if wandb_mode("auto") != "online":
        raise InputError("A dashboard lives on W&B's server. Run wandb login, and go online.")
    try:
        entity = settings.logger.entity or wandb.Api().default_entity
        print(f"Dashboard: {workspace(str(entity), settings.logger.project).save().url}")
    except (wandb.Error, OSError) as error:
        raise InputError(f"W&B refused ({error}). Check logger.entity and the network.") from None

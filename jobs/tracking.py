"""The loggers of a job. Without `wandb` or `tensorboard`, neither client is imported."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger

from mishear.core.errors import InputError
from mishear.reports.wandb_panels import never_fatal
from mishear.run_files.config import read_config
from mishear.run_files.facts import RunFacts
from mishear.run_files.names import CONFIG_FILE, TENSORBOARD_FOLDER
from mishear.run_files.naming import read_naming

if TYPE_CHECKING:
    from wandb import Run

# The client would report its errors to its makers even offline, and send the working directory's code and git remote.
_DEFAULT_ENVIRONMENT = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
_SETTINGS: dict[str, Any] = {"save_code": False, "disable_git": True, "console": "off", "reinit": "create_new"}

log = logging.getLogger(__name__)


class WandbPanels(WandbLogger):
    """Sorts a job's values into the manual's panels, and never ends the job.

    Curves have axes of their own, since W&B drops a point whose built-in step lies before a resume.
    """

    def __init__(self, run: "Run") -> None:
        super().__init__(experiment=run)
        for section, axis in ("train", "step"), ("val", "step"), ("eval", "eps"):
            run.define_metric(axis, hidden=True)
            run.define_metric(f"{section}/*", step_metric=axis)

    def log_hyperparams(self, params: Any) -> None:
        """The run already has config.yaml, which holds these and more."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        values = {
            name.replace("val_", "val/", 1) if name.startswith("val_") else name: own for name, own in metrics.items()
        }
        if {"val/loss", "val/attacked_loss"} <= values.keys():
            values["val/attack_strength"] = values["val/attacked_loss"] - values["val/loss"]
        if shown := {name: value for name, value in values.items() if "/" in name}:
            # Lightning counts steps and epochs from 0.
            place = (
                {"step": (step or 0) + 1, "epoch": values["epoch"] + 1} if "epoch" in values else {"eps": values["eps"]}
            )
            with never_fatal():
                self.experiment.log(shown | place)


def check_project(project: str | None) -> None:
    """Refuse a name that W&B would, before any long work."""
    if project is not None:
        wandb = _client()
        try:
            wandb.Settings(project=project)
        except (wandb.Error, ValueError) as error:
            raise InputError(f"--wandb: {error}") from None


@contextmanager
def loggers(folder: Path, facts: RunFacts, tensorboard: bool) -> Iterator[list[Logger]]:
    """Yield the loggers that the run asks for, and close them."""
    found: list[Logger] = []
    if tensorboard:
        found.append(TensorBoardLogger(folder, TENSORBOARD_FOLDER, version="", default_hp_metric=False))
    if facts.wandb_project is not None:
        with never_fatal():
            found.append(WandbPanels(_start(facts.wandb_project, folder, facts)))
    has_failed = True
    try:
        yield found
        has_failed = False
    finally:
        for logger in found:
            logger.finalize("failed" if has_failed else "success")
            if isinstance(logger, WandbLogger):
                with never_fatal():
                    logger.experiment.finish(int(has_failed))


def _client() -> Any:
    os.environ.update(_DEFAULT_ENVIRONMENT | dict(os.environ))
    import wandb

    return wandb


def _start(project: str, folder: Path, facts: RunFacts) -> "Run":
    wandb = _client()

    def init(**given: Any) -> "Run":
        name = read_naming(folder).title or folder.resolve().name
        given |= {"project": project, "id": facts.run_id, "name": name, "job_type": facts.command}
        settings, config = wandb.Settings(**_SETTINGS), read_config(folder / CONFIG_FILE)
        return wandb.init(**given, dir=folder, config=config, resume="allow", settings=settings)

    try:
        if wandb.setup().settings.mode in ("offline", "dryrun", "disabled"):
            return init()
        if wandb.login(prompt=False, verify=True):
            log.info("W&B: %s", (run := init()).url)
            return run
        cause = "no key was found"
    except wandb.Error as error:
        cause = " ".join(str(error).split())
    upload = shlex.quote(str(folder / "wandb"))
    log.warning("W&B is offline (%s). To upload later: wandb sync %s/offline-run-*", cause, upload)
    return init(mode="offline")

"""`--wandb`: the run in Weights & Biases. Without that option the client is never imported."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jsonargparse
from jsonargparse import Namespace

from mishear.cli.parsing import read_config
from mishear.core.errors import InputError
from mishear.lightning_modules.ranks import Ranks
from mishear.reports.wandb_panels import never_fatal
from mishear.run_files.facts import RunFacts
from mishear.run_files.names import CONFIG_FILE

if TYPE_CHECKING:
    from wandb import Run

# The client would report its errors to its makers even offline, and send the working directory's code and git remote.
_DEFAULT_ENVIRONMENT = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
_SETTINGS: dict[str, Any] = {"save_code": False, "disable_git": True, "console": "off", "reinit": "create_new"}

log = logging.getLogger(__name__)


def add_tracking_option(parser: jsonargparse.ArgumentParser) -> None:
    parser.add_argument(
        "--wandb", type=str | None, metavar="PROJECT", help="Also log to this Weights & Biases project."
    )


def check_project(options: Namespace) -> None:
    if options.get("wandb") is not None:
        wandb = _client()
        try:
            wandb.Settings(project=options.wandb)
        except (wandb.Error, ValueError) as error:
            raise InputError(f"--wandb: {error}") from None


@contextmanager
def tracked_run(folder: Path, facts: RunFacts, ranks: Ranks) -> Iterator["Run | None"]:
    run, status = None, 1
    if facts.wandb_project is not None and ranks.is_first:
        with never_fatal():
            run = _start(facts.wandb_project, folder, facts)
    try:
        yield run
        status = 0
    finally:
        if run is not None:
            with never_fatal():
                run.finish(status)


def _client() -> Any:
    os.environ.update(_DEFAULT_ENVIRONMENT | dict(os.environ))
    import wandb

    return wandb


def _start(project: str, folder: Path, facts: RunFacts) -> "Run":
    wandb = _client()

    def init(**given: Any) -> "Run":
        given |= {"project": project, "id": facts.run_id, "name": folder.resolve().name, "job_type": facts.command}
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

"""A job under way: its Trainer, its processes and its folder."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger

from mishear.core.errors import InputError
from mishear.core.settings import as_list
from mishear.datamodules.earlier_reading import has_earlier_fingerprint
from mishear.datamodules.speech import SpeechSet
from mishear.jobs import tracking
from mishear.jobs.launching.devices import announce_device
from mishear.jobs.launching.processes import launched
from mishear.jobs.launching.threads import on_free_cores
from mishear.jobs.settings import LongRunSettings, RunSettings
from mishear.lightning_modules.ranks import Ranks
from mishear.run_files import folder as run_folder
from mishear.run_files.facts import LeftOut, RunFacts
from mishear.run_files.names import MODEL_FILE
from mishear.run_files.naming import Naming, read_naming, write_naming
from mishear.run_files.roster import fingerprint


@dataclass(frozen=True)
class Run[S: RunSettings]:
    """`settings` are the job's, with the devices and the precision that it really has."""

    settings: S
    trainer: Trainer
    announces_device: bool = True

    @property
    def ranks(self) -> Ranks:
        return Ranks.of(self.trainer)

    @property
    def folder(self) -> Path | None:
        return self.settings.folder

    @contextmanager
    def opened(
        self, settings: S, sets: Mapping[str, SpeechSet], fingerprints: Mapping[str, str], left_out: Sequence[LeftOut]
    ) -> Iterator[tuple[RunFacts, list[Logger]]]:
        """Start or resume the run. Its final `settings`, `sets` and `fingerprints` must be the same at a resume."""
        run_id = os.environ.get("WANDB_RUN_ID") or uuid4().hex[:12]  # a sweep's agent sets it
        rosters = {name: speech.roster for name, speech in sets.items()}
        fingerprints = {name: fingerprint(roster) for name, roster in rosters.items()} | dict(fingerprints)
        project, resume = getattr(settings, "wandb", None), getattr(settings, "resume", None)
        facts = RunFacts(settings.command, run_id, fingerprints, list(left_out), wandb_project=project)

        def had_fingerprint(name: str, stored: str) -> bool:
            return has_earlier_fingerprint(stored, sets[name].utterances, sets[name].seconds)

        naming, start = naming_of(settings), run_folder.Start(settings.stored(), facts, rosters, had_fingerprint)
        with ExitStack() as stack:
            loggers: list[Logger] = []
            if self.folder and not self.ranks.is_first:
                facts = run_folder.joined(self.folder, start, self.ranks.rank)
            elif self.folder:
                facts = stack.enter_context(run_folder.opened(self.folder, start, resume))
                write_naming(self.folder, naming)
            if self.ranks.is_first:
                self.ranks.wait()
                if self.folder and isinstance(settings, LongRunSettings):
                    loggers = stack.enter_context(tracking.loggers(self.folder, facts, settings.tensorboard))
                if self.announces_device and settings.command != "train":  # whose saved state may yet be refused
                    announce_device(self.trainer)
            yield facts, loggers


def naming_of(settings: RunSettings) -> Naming:
    """Return the title and the labels of a job, from its final settings and from its folder if it resumes.

    A training's one model is the file that it writes, and a transfer also has the labels of its source.
    """
    if not isinstance(settings, LongRunSettings):
        return Naming()
    naming = Naming.of(settings.title, as_list(settings.label), getattr(settings, "models", [MODEL_FILE]))
    if settings.folder:
        naming = naming.over(read_naming(settings.folder))
    if source := getattr(settings, "run", None):
        naming = naming.over(Naming(labels=read_naming(Path(source).expanduser()).labels))
    return naming


@contextmanager
def started[S: RunSettings](
    job: Callable[[S], Any] | None, settings: S, within: Run[Any] | None = None
) -> Iterator[Run[S]]:
    """Launch the job's processes. The others wait until the first has `opened` the run, so it alone names bad input.

    A `job` of None takes only one device. One that is part of another runs `within` that, on its processes.
    """
    with ExitStack() as stack:
        if isinstance(settings, LongRunSettings) and settings.out is None:
            if settings.resume or settings.tensorboard:
                raise InputError("resume and tensorboard need the run's folder; give it as out")
            if settings.wandb:  # the client uploads files
                settings = replace(settings, out=str(Path(stack.enter_context(TemporaryDirectory()), settings.command)))
        if within is None:
            in_other_processes = job and partial(job, settings)
            trainer, config = stack.enter_context(launched(settings.trainer.with_precision(), in_other_processes))
            stack.enter_context(on_free_cores(trainer))
        else:
            trainer, config = within.trainer, within.settings.trainer
        run = Run(replace(settings, trainer=config), trainer, announces_device=within is None)
        if not run.ranks.is_first:
            run.ranks.wait()
        elif run.folder:
            run_folder.check_available(run.folder, getattr(settings, "resume", None))
            tracking.check_project(getattr(settings, "wandb", None))
        yield run

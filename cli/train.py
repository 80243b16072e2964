"""`mishear train`."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

import jsonargparse
import torch
from jsonargparse import Namespace
from pytorch_lightning import Trainer

from mishear.cli import run_folder, tracking, train_recognizer, train_separator, training_data
from mishear.cli.checked_loss import check_loss
from mishear.cli.launch import launched
from mishear.cli.parsing import RECIPES, command_parser, config_layers, parse, peek
from mishear.cli.stopping import stoppable
from mishear.cli.trainer import add_trainer_options, check_batch_limit, check_training_numbers
from mishear.cli.training_job import Job
from mishear.core.errors import choose
from mishear.datamodules.batching import Shard
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.lightning_modules.callbacks.progress import Progress
from mishear.lightning_modules.callbacks.run_keeper import SAVE_MINUTES, RunKeeper
from mishear.lightning_modules.dashboard import Dashboard
from mishear.lightning_modules.ranks import Ranks
from mishear.models.catalog import hugging_face_source
from mishear.reports.report import write_training_page
from mishear.reports.wandb_panels import log_files, never_fatal
from mishear.run_files.facts import read_facts, update_facts
from mishear.run_files.names import MODEL_FILE
from mishear.run_files.training_state import saved_state

_TASKS = {"recognizer": train_recognizer, "separator": train_separator}

log = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    if (model := train(argv)) is not None:
        print(model)


def train(argv: Sequence[str]) -> Path | None:
    """Train. The first process returns the file of the best weights."""
    earlier = run_folder.earlier_settings("train", argv)
    task = _chosen_task(argv, earlier)
    parser = _build_parser(task)
    options = parse(parser, argv, [task.RECIPE, *earlier], task.LISTS)
    if options.get("recognizer") and hugging_face_source(options.recognizer):
        options = parse(parser, argv, [task.RECIPE, *earlier], task.LISTS, after_recipes=RECIPES["huggingface"])
    check_training_numbers(options.trainer)
    tracking.check_project(options)
    with launched(["train", *argv], options.trainer) as trainer:
        run_folder.await_turn(options, Ranks.of(trainer))
        torch.manual_seed(options.seed)
        _fit(trainer, task.prepare(options, argv), parser, options)
        return run_folder.path_of(options) / MODEL_FILE if trainer.is_global_zero else None


def _fit(trainer: Trainer, job: Job, parser: jsonargparse.ArgumentParser, options: Namespace) -> None:
    folder, ranks, data = run_folder.path_of(options), Ranks.of(trainer), job.data
    job.module.most_steps, data.shard = max(options.trainer.max_steps, 0) or None, Shard(*ranks)
    sets, seen = training_data.settled(job, folder, has_given_validation=options.validation is not None)
    keeper = RunKeeper(folder, lambda path: job.save_model(path, seen), options.save_minutes)
    check_batch_limit("limit_train_batches", options.trainer.limit_train_batches, len(data.train_dataloader()))
    check_batch_limit("limit_val_batches", options.trainer.limit_val_batches, len(data.val_dataloader()))
    if options.get("recognizer"):
        assert isinstance(job.module, AdversarialTraining)
        check_loss(options.recognizer, job.module.pipeline, data.speech("validation"), trainer.strategy.root_device)
    devices = {"the number of devices": str(ranks.size)}
    with run_folder.opened(parser, options, ranks, sets, devices, data.left_out) as facts:
        keeper.before_saving = partial(_count_lost, folder, data, ranks)
        state, data.start = saved_state(folder, ranks.size)
        with tracking.tracked_run(folder, facts, ranks) as dashboard:
            callbacks = [Progress(), *([Dashboard(dashboard)] if dashboard else []), keeper]
            trainer.callbacks = callbacks  # type: ignore[attr-defined]
            _announce(job, ranks)
            with stoppable("--resume continues from the last saved step", keeper.stop_after_saving):
                trainer.fit(job.module, data, ckpt_path=state, weights_only=True)
            log.info("Kept the weights of epoch %d.", keeper.best_epoch)
            if ranks.is_first:
                update_facts(folder, read_facts(folder) or facts, is_finished=True)
                write_training_page(folder)
            if dashboard:
                with never_fatal():
                    log_files(dashboard, "model", _model_files(folder))


def _count_lost(folder: Path, data: SpeechDataModule, ranks: Ranks) -> None:
    """Add to `run.json` what any process could no longer read."""
    lost = {name: item for own in ranks.gathered(data.lost) for name, item in own.items()}
    if lost and ranks.is_first and (facts := read_facts(folder)):
        counted = {item.id for item in facts.left_out}
        update_facts(folder, facts, left_out=facts.left_out + [lost[name] for name in lost if name not in counted])


def _model_files(folder: Path) -> list[Path]:
    """With the config, and the files that a Hugging Face model has beside its weights."""
    return sorted(path for path in folder.iterdir() if path.suffix in (".safetensors", ".json", ".yaml", ".csv"))


def _chosen_task(argv: Sequence[str], earlier: Sequence[Path]) -> ModuleType:
    """The task decides which other options there are."""
    layers, flags = config_layers("train", argv, earlier)
    names = ["recognizer", *(str(layer["task"]) for layer in layers if "task" in layer)]
    return choose("task", peek(flags, task={"default": names[-1]})[0].task, _TASKS)


def _build_parser(task: ModuleType) -> jsonargparse.ArgumentParser:
    parser = command_parser("train")
    parser.add_argument("--task", type=str, default="recognizer", help="recognizer, or separator with its own options.")
    task.add_options(parser)
    parser.add_argument("--validation", type=str | None, help="Data to validate on, in place of a held-out part.")
    run_folder.add_resume_option(parser)
    every = "Also save the state this often, within an epoch."
    parser.add_argument("--save_minutes", "--save-minutes", type=float, default=SAVE_MINUTES, help=every)
    tracking.add_tracking_option(parser)
    add_trainer_options(parser, training=True)
    parser.add_argument("--trainer.max_epochs", "--epochs", type=int, help="Passes over the training data.")
    return parser


def _announce(job: Job, ranks: Ranks) -> None:
    weights = sum(weight.numel() for weight in job.module.parameters() if weight.requires_grad)
    training, validation, start = job.data.training_speech, job.data.speech("validation"), job.data.start
    amount = f"{len(training)} utterances ({sum(training.seconds) / 60:.1f} min)"
    devices = f", on {ranks.size} devices" * (ranks.size > 1)
    log.info("Training %s weights on %s, validating on %d%s.", f"{weights:,}", amount, len(validation), devices)
    for reason, count in Counter(item.reason for item in job.data.left_out).items():
        log.info("Left out %d: %s.", count, reason)
    if any(start):
        log.info("Resuming after %d epoch(s) and %d batch(es).", *start)

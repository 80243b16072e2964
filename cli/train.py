"""`mishear train`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import jsonargparse
import torch

from mishear.cli import run_folder, train_recognizer, train_separator
from mishear.cli.parsing import RECIPES, command_parser, config_layers, parse, peek
from mishear.cli.trainer import add_trainer_options, build_trainer, check_batch_limit, check_training_numbers, stoppable
from mishear.cli.training_job import Job
from mishear.core.errors import choose
from mishear.datamodules.corpus import check_apart
from mishear.lightning_modules.run_keeper import MODEL_FILE, RunKeeper, saved_state
from mishear.models.catalog import hugging_face_source

_TASKS = {"recognizer": train_recognizer, "separator": train_separator}

log = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    print(train(argv))


def train(argv: Sequence[str]) -> Path:
    """Train, and return the file of the best weights."""
    earlier = _earlier_settings(argv)
    task = _chosen_task(argv, earlier)
    parser = _build_parser(task)
    options = parse(parser, argv, [task.RECIPE, *earlier], task.LISTS)
    if options.get("recognizer") and hugging_face_source(options.recognizer):
        options = parse(parser, argv, [task.RECIPE, *earlier], task.LISTS, after_recipes=RECIPES["huggingface"])
    folder = Path(options.out).expanduser()
    resuming = options.resume and (folder / run_folder.CONFIG_FILE).exists()
    if not resuming:
        run_folder.check_unused(folder, "choose another --out, or add --resume")

    check_training_numbers(options.trainer)
    torch.manual_seed(options.seed)
    job: Job = task.prepare(options, argv)
    keeper = RunKeeper(folder, job.save_model)
    trainer = build_trainer(options.trainer, keeper)
    check_apart(
        job.data.training_speech.utterances, job.data.speech("validation").utterances, "training and the validation"
    )
    check_batch_limit("limit_train_batches", options.trainer.limit_train_batches, len(job.data.train_dataloader()))
    check_batch_limit("limit_val_batches", options.trainer.limit_val_batches, len(job.data.val_dataloader()))

    if resuming:
        run_folder.check_same_settings(folder, parser, options)
    else:
        run_folder.start_run(folder, parser, options)
    state = saved_state(folder)
    _announce(job)
    with stoppable(trainer, "--resume continues after the last finished epoch"):
        trainer.fit(job.module, job.data, ckpt_path=state, weights_only=True)
    log.info("Kept the weights of epoch %d.", keeper.best_epoch)
    return folder / MODEL_FILE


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
    parser.add_argument("--resume", action="store_true", help="Continue the run in --out from its last epoch.")
    add_trainer_options(parser, training=True)
    parser.add_argument("--trainer.max_epochs", "--epochs", type=int, help="Passes over the training data.")
    return parser


def _earlier_settings(argv: Sequence[str]) -> list[Path]:
    found, _ = peek(argv, out={}, resume={"action": "store_true"})
    config = Path(found.out or "", run_folder.CONFIG_FILE).expanduser()
    return [config] if found.resume and found.out and config.exists() else []


def _announce(job: Job) -> None:
    weights, training = (
        sum(weight.numel() for weight in job.module.parameters() if weight.requires_grad),
        job.data.training_speech,
    )
    amount = f"{len(training)} utterances ({sum(training.seconds) / 60:.1f} min)"
    log.info("Training %s weights on %s, validating on %d.", f"{weights:,}", amount, len(job.data.speech("validation")))

"""`train`: a recogniser, adversarially or on clean speech, or a separator."""

import logging
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.random import fork_rng

from mishear.datamodules import SpeechDataModule
from mishear.datamodules.batching import Shard
from mishear.datamodules.training_audio import training_audio
from mishear.jobs import training_data
from mishear.jobs.launching.devices import announce_device
from mishear.jobs.launching.signals import stoppable
from mishear.jobs.run import Run, started
from mishear.jobs.settings import with_keywords
from mishear.jobs.systems import left_as_found
from mishear.jobs.training_settings import RecognizerSettings, TrainingSettings
from mishear.lightning_modules import AdversarialTraining
from mishear.lightning_modules.callbacks.progress import Progress
from mishear.lightning_modules.callbacks.run_keeper import RunKeeper
from mishear.lightning_modules.callbacks.seeding import SeedEachStep
from mishear.lightning_modules.ranks import Ranks
from mishear.lightning_modules.training_module import TrainingModule
from mishear.models.catalog import name_of
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.saveable import Saveable
from mishear.models.trained_parts import fixed_weights
from mishear.reports.report import write_training_page
from mishear.reports.wandb_panels import log_files
from mishear.run_files.facts import read_facts, update_facts
from mishear.run_files.names import MODEL_FILE
from mishear.run_files.training_state import saved_state

_MOST_POINTS = 5000  # of a logged curve
_UPLOADED = (".safetensors", ".json", ".yaml", ".csv")  # the weights, a Hugging Face model's files, and the settings

log = logging.getLogger(__name__)


def run_training(settings: TrainingSettings) -> Any:
    """Train a model, and return it in eval mode with the weights of its best epoch.

    A model that is given as an object is trained in place. Options that are not given come from the recipe, which is
    `adversarial` unless `config` names another. With `config="separator"`, the model is a separator. Without `out`, no
    file is written.
    """
    given = getattr(settings, "model", None)
    with started(run_training, settings) as run, left_as_found(given), fork_rng(_gpus_of(run)), ExitStack() as stack:
        if isinstance(given, Pretrained):
            stack.callback(given.merge_adapter)  # also after an error, so that the caller can try again
        torch.manual_seed(settings.seed)
        module, data, settings = run.settings.prepare()
        model = given if isinstance(given, nn.Module) else module.trained_model
        names = {key: settings.data_name(key) for key in ("data", "validation")}
        _fit(replace(run, settings=replace(settings, **names)), module, data)
    if model is not given:
        model.requires_grad_()  # as it loaded
    model.name = str(run.folder / MODEL_FILE) if run.folder else f"{name_of(model)}-trained"  # type: ignore[assignment]
    return model.eval()


train = with_keywords(RecognizerSettings, run_training)


def _gpus_of(run: Run[TrainingSettings]) -> list[torch.device]:
    return [device] if (device := run.trainer.strategy.root_device).type == "cuda" else []


def _fit(run: Run[TrainingSettings], module: TrainingModule, data: SpeechDataModule) -> None:
    settings, trainer, folder, ranks, model = run.settings, run.trainer, run.folder, run.ranks, module.trained_model
    module.most_steps, data.shard = max(settings.trainer.max_steps, 0) or None, Shard(*ranks)
    sets = training_data.settled(module, data, folder, has_given_validation=settings.validation is not None)
    best: dict[str, Tensor] = {}
    keeper = RunKeeper(folder, partial(_keep, model, folder, best), settings.save_minutes)
    settings.trainer.check_batch_limits(batches := len(data.train_dataloader()), len(data.val_dataloader()))
    if isinstance(module, AdversarialTraining):
        module.check_loss(data, trainer.strategy.root_device)
    with run.opened(settings, sets, {"the number of devices": str(ranks.size)}, data.left_out) as (facts, loggers):
        state = None
        if folder:
            keeper.before_saving = partial(_count_lost, folder, data, ranks)
            state, data.start = saved_state(folder, ranks.size)
        trainer.loggers, trainer.callbacks = loggers, [SeedEachStep(settings.seed), Progress(), keeper]  # type: ignore[attr-defined]
        trainer.log_every_n_steps = max(1, batches * settings.trainer.max_epochs // _MOST_POINTS)  # type: ignore[attr-defined]
        announce_device(trainer)
        _announce(module, data, ranks)
        with stoppable(*(("--resume continues from the last saved step", keeper.stop_after_saving) if folder else ())):
            trainer.fit(module, data, ckpt_path=state, weights_only=True)
        log.info("Kept the weights of epoch %d.", keeper.best_epoch)
        if folder and ranks.is_first:
            update_facts(folder, read_facts(folder) or facts, is_finished=True)
            write_training_page(folder)
            files = sorted(path for path in folder.iterdir() if path.suffix in _UPLOADED)
            for logger in loggers:
                log_files(logger, "model", files)
        ranks.wait()
    if best:
        model.load_state_dict(best, strict=False)
    if isinstance(model, Pretrained):
        model.merge_adapter()
    if folder and (keeper.best_epoch < len(keeper.history) or state):
        model.restore(folder / MODEL_FILE)


def _keep(model: Saveable, folder: Path | None, in_memory: dict[str, Tensor]) -> None:
    if folder is None:
        fixed, state = fixed_weights(model), model.state_dict()
        in_memory.update({name: state[name].to("cpu", copy=True) for name in state.keys() - fixed})
    else:
        model.save(folder / MODEL_FILE, training_audio(model))


def _count_lost(folder: Path, data: SpeechDataModule, ranks: Ranks) -> None:
    """Add to `run.json` what any process could no longer read."""
    lost = {name: item for own in ranks.gathered(data.lost) for name, item in own.items()}
    if lost and ranks.is_first and (facts := read_facts(folder)):
        counted = {item.id for item in facts.left_out}
        update_facts(folder, facts, left_out=facts.left_out + [lost[name] for name in lost if name not in counted])


def _announce(module: TrainingModule, data: SpeechDataModule, ranks: Ranks) -> None:
    weights = sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
    training, validation = data.training_speech, data.speech("validation")
    amount = f"{len(training)} utterances ({sum(training.seconds) / 60:.1f} min)"
    devices = f", on {ranks.size} devices" * (ranks.size > 1)
    log.info("Training %s weights on %s, validating on %d%s.", f"{weights:,}", amount, len(validation), devices)
    for reason, count in Counter(item.reason for item in data.left_out).items():
        log.info("Left out %d: %s.", count, reason)
    if any(data.start):
        log.info("Resuming after %d epoch(s) and %d batch(es).", *data.start)

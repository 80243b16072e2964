"""`mishear train`."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import jsonargparse
import torch
from jsonargparse import Namespace

from mishear.attacks.settings import AttackSettings
from mishear.cli import run_folder
from mishear.cli.parsing import RECIPES, add_attack_options, add_data_options, command_parser, parse, peek, read_config
from mishear.cli.trainer import add_trainer_options, build_trainer, check_batch_limit, stoppable
from mishear.core.errors import InputError
from mishear.datamodules.augmentation import Augmentation
from mishear.datamodules.batching import Loader
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.lightning_modules.run_keeper import MODEL_FILE, RunKeeper, saved_state
from mishear.lightning_modules.training_settings import Adversary, Optimizer
from mishear.models.catalog import load_recognizer
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2

log = logging.getLogger(__name__)


def build_parser() -> jsonargparse.ArgumentParser:
    parser = command_parser("train")
    add_data_options(parser)
    parser.add_argument("--recognizer", type=str | None, help="The model to start from; a new one if unset.")
    parser.add_argument("--validation", type=str | None, help="Data to validate on, in place of a held-out part.")
    parser.add_argument("--resume", action="store_true", help="Continue the run in --out from its last epoch.")
    parser.add_argument("--eps", type=float, help="The attack's budget at the end of the ramp; 0 trains clean.")
    add_attack_options(parser)
    parser.add_class_arguments(Adversary, "adversary")
    parser.add_class_arguments(Optimizer, "optimizer")
    parser.add_class_arguments(Architecture, "network")
    parser.add_class_arguments(Augmentation, "augment")
    parser.add_class_arguments(Loader, "loader")
    add_trainer_options(parser, training=True)
    parser.add_argument("--trainer.max_epochs", "--epochs", type=int, help="Passes over the training data.")
    return parser


def run(argv: Sequence[str]) -> None:
    print(train(argv))


def train(argv: Sequence[str]) -> Path:
    """Train, and return the file of the best weights."""
    parser = build_parser()
    options, resuming = _read_options(parser, argv)
    folder = Path(options.out).expanduser()
    if not resuming:
        run_folder.check_unused(folder, "choose another --out, or add --resume")

    model = _starting_model(options)
    module = AdversarialTraining(
        model,
        options.eps,
        AttackSettings(options.attack, options.threat, options.steps, options.step_size),
        Adversary(**options.adversary),
        Optimizer(**options.optimizer),
        options.seed,
    )
    keeper = RunKeeper(folder, model)
    trainer = build_trainer(options.trainer, keeper)
    data = _checked_data(options, model)

    if resuming:
        run_folder.check_same_settings(folder, parser, options)
    else:
        run_folder.start_run(folder, parser, options)
    state = saved_state(folder)
    _announce(model, data)
    with stoppable(trainer, "--resume continues after the last finished epoch"):
        trainer.fit(module, data, ckpt_path=state, weights_only=True)
    log.info("Kept the weights of epoch %d.", keeper.best_epoch)
    return folder / MODEL_FILE


def _read_options(parser: jsonargparse.ArgumentParser, argv: Sequence[str]) -> tuple[Namespace, bool]:
    """The settings, and whether they continue an earlier run."""
    base = RECIPES["adversarial"]
    options = parse(parser, argv, [base, *_earlier_settings(argv)])
    if options.recognizer is not None and (flags := [flag for flag in argv if flag.startswith("--network.")]):
        raise InputError(f"{flags[0]} cannot change {options.recognizer}; leave out --recognizer to train a new model")
    recipe = read_config(base)
    for key in ("steps", "step_size"):
        if options.attack != recipe["attack"] and options[key] == recipe.get(key):
            options[key] = None  # the recipe's values are for its own attack
    return options, options.resume and Path(options.out, run_folder.CONFIG_FILE).expanduser().exists()


def _earlier_settings(argv: Sequence[str]) -> list[Path]:
    found, _ = peek(argv, out={}, resume={"action": "store_true"})
    config = Path(found.out or "", run_folder.CONFIG_FILE).expanduser()
    return [config] if found.resume and found.out and config.exists() else []


def _starting_model(options: Namespace) -> DeepSpeech2:
    torch.manual_seed(options.seed)
    if options.recognizer is None:
        return DeepSpeech2(Architecture(**options.network))
    model = load_recognizer(options.recognizer)
    options.network = Namespace(**asdict(model.architecture))  # so that config.yaml describes what was trained
    return model


def _checked_data(options: Namespace, model: DeepSpeech2) -> SpeechDataModule:
    loader, augmentation = Loader(**options.loader), Augmentation(**options.augment)
    corpus = open_corpus(options.data)
    if options.validation is not None:
        corpus = replace(corpus, validation=open_corpus(options.validation).read_as_validation)
    data = SpeechDataModule(corpus, loader, augmentation, limit=options.limit, seed=options.seed)
    training, validation = data.speech("train", augmented=True), data.speech("validation")
    if shared := {u.path.resolve() for u in training.utterances} & {u.path.resolve() for u in validation.utterances}:
        raise InputError(f"{min(shared)} is in both the training and the validation data")
    for name, batches in ("limit_train_batches", data.train_dataloader()), ("limit_val_batches", data.val_dataloader()):
        check_batch_limit(name, options.trainer[name], len(batches))
    training.check_texts(model)
    validation.check_texts(model)
    return data


def _announce(model: DeepSpeech2, data: SpeechDataModule) -> None:
    weights, training = sum(weight.numel() for weight in model.parameters()), data.speech("train", augmented=True)
    amount = f"{len(training)} utterances ({sum(training.seconds) / 60:.1f} min)"
    log.info("Training %s weights on %s, validating on %d.", f"{weights:,}", amount, len(data.speech("validation")))

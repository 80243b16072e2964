"""`mishear train` for a CTC recogniser, adversarially or on clean speech."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import jsonargparse
from jsonargparse import Namespace

from mishear.attacks.recipes import ATTACKS
from mishear.attacks.settings import AttackSettings
from mishear.cli.parsing import RECIPES, add_attack_options, add_data_options, read_config
from mishear.cli.training_job import Job, check_network_unchanged, with_validation
from mishear.core.errors import InputError, choose
from mishear.core.signatures import Signatures
from mishear.datamodules.augmentation import AugmentationConfig
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import Corpus
from mishear.datamodules.screening import TextCheck
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.lightning_modules.training_settings import AdversaryConfig, OptimizerConfig
from mishear.models.catalog import load_recognizer
from mishear.models.decoding import language_code
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.model_file import save_model
from mishear.models.provenance import add_to_hugging_face_folder
from mishear.models.recognizer import Recognizer
from mishear.scoring.rule_choice import choose_rule, is_english

RECIPE: Path = RECIPES["adversarial"]
LISTS = ()


def add_options(parser: jsonargparse.ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("--recognizer", type=str | None, help="The model to start from; a new one if unset.")
    parser.add_argument("--eps", type=float, help="The attack's budget at the end of the ramp; 0 trains clean.")
    parser.add_argument("--language", type=str | None, help="A code such as de, for the case and numerals of texts.")
    add_attack_options(parser, default="pgd")
    parser.add_class_arguments(AdversaryConfig, "adversary")
    parser.add_class_arguments(OptimizerConfig, "optimizer")
    parser.add_class_arguments(Architecture, "network")
    parser.add_class_arguments(AugmentationConfig, "augment")
    parser.add_class_arguments(LoaderConfig, "loader")


def prepare(options: Namespace, argv: Sequence[str]) -> Job:
    check_network_unchanged("recognizer", options, argv)
    takes_one_step = choose("attack", options.attack or "pgd", ATTACKS).steps == 1
    is_typed = any(flag.partition("=")[0] == "--steps" for flag in argv)
    if takes_one_step and not is_typed and options.steps == read_config(RECIPE)["steps"]:
        options.steps = None  # the recipe's steps are for an attack that takes several
    model, save = _trainable(options)
    corpus = with_validation(open_corpus(options.data), options.validation)
    if language := language_code(options.language) or _foreign_language(corpus):
        model = model.in_language(language)
    module = AdversarialTraining(
        model,
        options.eps,
        AttackSettings(options.attack, options.threat, options.steps, options.step_size),
        AdversaryConfig(**options.adversary),
        OptimizerConfig(**options.optimizer),
        options.seed,
    )
    loader, augmentation = LoaderConfig(**options.loader), AugmentationConfig(**options.augment)
    selection = {"limit": options.limit, "skip_bad": options.skip_bad, "seed": options.seed}
    return Job(
        save, module, SpeechDataModule(corpus, loader, augmentation, text_checks=[TextCheck(model)], **selection)
    )


def _foreign_language(corpus: Corpus) -> str | None:
    """The language of the training texts, where it is plainly not English and bears on their labels."""
    texts = [text for utterance in corpus.listed("train") for text in utterance.texts]
    language = choose_rule("auto", texts, writes_prose=False).language
    return None if is_english(language) else language


def _trainable(options: Namespace) -> tuple[Recognizer, Callable[[Path, Signatures], None]]:
    """The model, and how to save it."""
    name = options.recognizer
    model = DeepSpeech2(Architecture(**options.network)) if name is None else load_recognizer(name)
    if isinstance(model, DeepSpeech2):
        options.network = Namespace(**asdict(model.architecture))  # so that config.yaml describes what was trained
        return model, partial(save_model, model)
    from mishear.models.huggingface.ctc_models import HuggingFaceCtc

    if not isinstance(model, HuggingFaceCtc):
        raise InputError(f"{name} cannot be trained: only a DeepSpeech2 or a Hugging Face CTC model can")
    model.prepare_for_training()

    def save(path: Path, training_audio: Signatures) -> None:
        model.save(path)
        add_to_hugging_face_folder(path.parent, training_audio)

    return model, save

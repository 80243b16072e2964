"""The arguments of `train`, for a recogniser and for a separator, and the module and data that each describes."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from mishear.attacks import Attack
from mishear.attacks.defaults import TRAINING
from mishear.attacks.settings import AttackSettings
from mishear.core.errors import InputError, choose
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules import (
    AugmentationConfig,
    LoaderConfig,
    MixingConfig,
    MixtureDataModule,
    SpeechDataModule,
    UnlabelledDataModule,
    WindowsConfig,
)
from mishear.datamodules.catalog import Data
from mishear.jobs.launching.trainer import FittingConfig
from mishear.jobs.settings import RECIPES, DataSettings, PathName, Values
from mishear.jobs.systems import Model
from mishear.lightning_modules import (
    AdversarialTraining,
    AdversaryConfig,
    ImitationConfig,
    OptimizerConfig,
    SeparatorTraining,
    UnlabelledTraining,
)
from mishear.lightning_modules.callbacks.run_keeper import SAVE_MINUTES
from mishear.lightning_modules.training_module import TrainingModule
from mishear.lightning_modules.training_settings import LORA_LR
from mishear.models import Recognizer, Separator
from mishear.models.catalog import as_recognizer, as_separator, is_hugging_face_model, name_of
from mishear.models.convtasnet.dual_path import DualPathSeparator, DualPathSize
from mishear.models.convtasnet.spectral import SpectralSize, SpectralTasNet
from mishear.models.decoding import language_code
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.model_file import describe
from mishear.models.own_text import OwnTextReader
from mishear.run_files.config import read_config
from mishear.run_files.names import CONFIG_FILE, MODEL_FILE
from mishear.scoring.rule_choice import choose_rule, is_english


class Prepared(NamedTuple):
    """What a training job fits, and its settings as config.yaml will hold them."""

    module: TrainingModule
    data: SpeechDataModule
    settings: "TrainingSettings"


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(DataSettings):
    """What every training takes. An option that is not given has its recipe's value.

    Args:
        task: recognizer; or unlabelled or separator, which have options of their own.
        validation: Data to validate on, in place of the corpus's own or a held-out part.
        epochs: Passes over the training data; the same as trainer.max_epochs.
        save_minutes: Also save the state this often, within an epoch.
        optimizer: An `OptimizerConfig`, or a dict of some of its fields.
    """

    command = "train"
    recipe: ClassVar[str]  # under all other configs

    task: Literal["recognizer", "unlabelled", "separator"] = "recognizer"
    validation: Data | None = field(default=None, metadata={"key": "validation", "several": False})
    epochs: int | None = None
    save_minutes: float = SAVE_MINUTES
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    trainer: FittingConfig = field(default_factory=FittingConfig)

    @classmethod
    def kind_for(cls, given: Values) -> Any:
        layers = [{"task": "recognizer"}, *map(read_config, cls.config_files(given)), given]
        return choose("task", str([layer["task"] for layer in layers if "task" in layer][-1]), _TASKS)

    @classmethod
    def of(cls, given: Values, may_lack: bool = False) -> Self:
        given, kind = dict(given), cls.kind_for(given)
        if kind is SeparatorSettings and "separator" not in given and "recognizer" in given:
            given["separator"] = given.pop("recognizer")  # Python's first argument is the model of either task
        settings: Any = super().of(given, may_lack)
        if settings.model is not None and (changed := kind.merged([given]).get("network")):
            option = "separator" if kind is SeparatorSettings else "recognizer"
            raise InputError(
                f"--network.{min(changed)} cannot change a trained model; leave out --{option} for a new one"
            )
        return settings

    @classmethod
    def merged(cls, layers: Iterable[Values]) -> dict[str, Any]:
        return super().merged(
            {"trainer.max_epochs" if key == "epochs" else key: own[key] for key in own} for own in layers
        )

    @classmethod
    def layers(cls, given: Values) -> list[Values]:
        return [read_config(RECIPES[cls.recipe]), *super().layers(given)]

    @abstractmethod
    def prepare(self) -> Prepared:
        """Load or make the model, and open the data."""


@dataclass(frozen=True)
class RecognizerSettings(TrainingSettings):
    """The arguments of `train` for a recogniser.

    Args:
        model: The model to start from: a name, a Hugging Face id or a file, or in Python a loaded one, which is then
            trained in place. If unset, a new DeepSpeech2.
        data: A corpus folder, a manifest or a corpus name. In Python also a sequence of (audio, text).
        eps: The attack's budget at the end of the ramp; 0 trains on clean speech.
        attack: The inner attack: pgd, fgsm, apgd, momentum, adam or noise. In Python also an `Attack`.
        threat: Any threat with a budget. If unset, the one that suits the model.
        steps: The attack's steps. If unset, 3.
        step_size: A share of the budget for pgd, fgsm, apgd and momentum.
        attack_fields: The names and values of an attack's fields that have no option, as config.yaml holds them.
        language: A code such as de, for the case and numerals of texts. If unset, the one that they are plainly in.
        lora: Train only LoRA adapters of this rank, on a Hugging Face model's linear layers.
        freeze: The parts that stay fixed, as they appear in the weights' names, such as decoder; or nothing.
        adversary: An `AdversaryConfig`, or a dict of some of its fields.
        network: The size of a new DeepSpeech2, as a dict.
        augment: An `AugmentationConfig`, or a dict of some of its fields.
        loader: A `LoaderConfig`, or a dict of some of its fields.
    """

    recipe = "adversarial"

    model: Model | None = field(default=None, metadata={"key": "recognizer"})
    data: Data = field(default=None, metadata={"key": "data", "several": False, "required": True})  # type: ignore[assignment]
    _: KW_ONLY
    eps: float = 0.1
    attack: str | Attack | None = None
    threat: str | None = None
    steps: int | None = None
    step_size: float | None = None
    attack_fields: list[tuple[str, Any]] | None = field(default=None, metadata={"python_only": True})
    language: str | None = None
    lora: int | None = None
    freeze: str | Sequence[str] | None = None
    adversary: AdversaryConfig = field(default_factory=AdversaryConfig)
    network: Architecture = field(default_factory=Architecture)
    augment: AugmentationConfig = field(default_factory=AugmentationConfig)
    loader: LoaderConfig = field(default_factory=LoaderConfig)

    @classmethod
    def layers(cls, given: Values) -> list[Values]:
        """The values for a pretrained model override those of the shipped recipes, and no others."""
        layers, files = super().layers(given), [RECIPES[cls.recipe], *cls.config_files(given)]
        model = (values := cls.merged([*layers, given])).get("recognizer")
        if isinstance(model, str | Path) and Path(model).suffix != ".ckpt":
            is_pretrained = is_hugging_face_model(str(model))
        else:
            is_pretrained = model is not None and not isinstance(as_recognizer(model), DeepSpeech2)
        if is_pretrained:
            place = 1 + max(place for place, path in enumerate(files) if path in RECIPES.values())
            own_dropout = {} if isinstance(model, str | Path) else {"optimizer.dropout": None}
            own = [read_config(RECIPES["huggingface"]), own_dropout] if cls.recipe == RecognizerSettings.recipe else []
            layers[place:place] = [*own, {"optimizer.lr": LORA_LR} if values.get("lora") else {}]
        return layers

    def prepare(self) -> Prepared:
        model = DeepSpeech2(self.network) if self.model is None else as_recognizer(self.model)
        data = self._data(model, limit=self.limit, skip_bad=self.skip_bad, seed=self.seed, validation=self.validation)
        texts = [text for utterance in data.corpus.listed("train") for text in utterance.texts]
        found = choose_rule("auto", texts, writes_prose=False).language
        language = language_code(self.language) or (None if is_english(found) or model.writes_prose else found)
        options = {name: getattr(self, name) for name in ("attack", "threat", "steps", "step_size", "attack_fields")}
        attack = AttackSettings(**options).chosen_attack(TRAINING, self.seed)
        speaker = model.in_language(language) if language else model
        module = self._module(speaker, self.eps, attack, self.adversary, self.optimizer, self.seed)
        data.text_checks = module.text_checks
        name = None if self.model is None else name_of(model)
        if self.folder and name == str(self.folder / MODEL_FILE) and self.resume:  # this very run named it so
            name = read_config(self.folder / CONFIG_FILE)["recognizer"]
        steps = self.steps or TRAINING.fields.get(attack.name, {}).get("steps")
        network = model.architecture if isinstance(model, DeepSpeech2) else self.network
        loader = LoaderConfig(*data.loader.limits(), self.loader.workers)
        as_run = replace(self, model=name, attack=attack.name, steps=steps, network=network, loader=loader)
        return Prepared(module, data, as_run)

    def _data(self, model: Recognizer, **selection: Any) -> SpeechDataModule:
        return SpeechDataModule(self.data, self.loader, self.augment, **selection)

    def _module(self, *arguments: Any) -> AdversarialTraining:
        return AdversarialTraining(*arguments, **self._parts)

    @property
    def _parts(self) -> dict[str, Any]:
        return {"lora": self.lora, "freeze": self.freeze}


@dataclass(frozen=True, kw_only=True)
class UnlabelledSettings(RecognizerSettings):
    """The arguments of `train` for a recogniser that learns from its own frozen copy, without transcripts.

    Args:
        windows: A `WindowsConfig`, or a dict of some of its fields.
        imitation: An `ImitationConfig`, or a dict of some of its fields.
    """

    recipe = "unlabelled"

    windows: WindowsConfig = field(default_factory=WindowsConfig)
    imitation: ImitationConfig = field(default_factory=ImitationConfig)

    def prepare(self) -> Prepared:
        if self.model is None:
            raise InputError("training without transcripts starts from a trained model; give it as --recognizer")
        return super().prepare()

    def _data(self, model: Recognizer, **selection: Any) -> SpeechDataModule:
        longest = model.window / SAMPLE_RATE if isinstance(model, OwnTextReader) else self.windows.seconds
        windows = replace(self.windows, seconds=min(self.windows.seconds, longest))
        return UnlabelledDataModule(self.data, self.loader, self.augment, windows=windows, **selection)

    def _module(self, *arguments: Any) -> AdversarialTraining:
        return UnlabelledTraining(*arguments, **self._parts, imitation=self.imitation)  # type: ignore[misc]


@dataclass(frozen=True)
class WorkersConfig:
    """How a separator's audio is read.

    Args:
        workers: Processes that read audio; 0 reads it in the main one. If unset, up to 4 on a GPU.
    """

    workers: int | None = None


@dataclass(frozen=True)
class SeparatorNetwork(SpectralSize, prefix="network."):
    """The separator to build when training starts from scratch.

    Args:
        family: spectral-tasnet, or dual-path, whose sizes the recipe of that name sets.
    """

    family: Literal["spectral-tasnet", "dual-path"] = "spectral-tasnet"

    def build(self) -> Separator:
        """Return a new separator of this family and size."""
        sizes = self.speakers, self.channels, self.hidden_channels, self.blocks
        if self.family == "spectral-tasnet":
            return SpectralTasNet(SpectralSize(*sizes, self.refiner_channels))
        if self.refiner_channels != SpectralSize.refiner_channels:
            raise InputError("a dual-path separator has no refiner; leave out network.refiner_channels")
        return DualPathSeparator(DualPathSize(*sizes))


@dataclass(frozen=True)
class SeparatorSettings(TrainingSettings):
    """The arguments of `train` for a separator.

    Args:
        model: The separator to start from. If unset, a new one.
        data: Corpora of single speakers, which are pooled.
    """

    recipe = "separator"

    model: Separator | PathName | None = field(default=None, metadata={"key": "separator"})
    data: Data = field(default=None, metadata={"key": "data", "several": True, "required": True})  # type: ignore[assignment]
    _: KW_ONLY
    network: SeparatorNetwork = field(default_factory=SeparatorNetwork)
    mixing: MixingConfig = field(default_factory=MixingConfig)
    loader: WorkersConfig = field(default_factory=WorkersConfig)

    def prepare(self) -> Prepared:
        model = self.network.build() if self.model is None else as_separator(self.model)
        if not isinstance(model, SpectralTasNet | DualPathSeparator):
            raise InputError(
                f"{model.name} is an Asteroid model; training starts from convtasnet-small or from scratch"
            )
        if self.optimizer.dropout is not None:
            raise InputError("a separator has no dropout; leave out optimizer.dropout")
        selection: dict[str, Any] = {"limit": self.limit, "skip_bad": self.skip_bad, "seed": self.seed}
        selection |= {"speakers": model.streams, "mixing": self.mixing, "validation": self.validation}
        data = MixtureDataModule(self.data, LoaderConfig(**asdict(self.loader)), needs_texts=False, **selection)
        network: dict[str, Any] = {"family": describe(model)["family"], **asdict(model.architecture)}
        settings = replace(self, model=None if self.model is None else model.name, network=SeparatorNetwork(**network))
        return Prepared(SeparatorTraining(model, self.optimizer), data, settings)


_TASKS: Mapping[str, type[TrainingSettings]] = {
    "recognizer": RecognizerSettings,
    "unlabelled": UnlabelledSettings,
    "separator": SeparatorSettings,
}

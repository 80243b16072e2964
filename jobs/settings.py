"""The settings that jobs share, and how config files and keywords become a job's settings."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, is_dataclass
from os import PathLike
from pathlib import Path
from textwrap import fill, indent
from typing import Any, ClassVar, Self

from mishear.attacks import Attack
from mishear.attacks.settings import options_of
from mishear.core.errors import InputError, check_number
from mishear.core.quiet import quiet_libraries
from mishear.core.settings import as_list, field_docs, fields_by_key, validated
from mishear.jobs.launching.trainer import TrainerConfig
from mishear.run_files.config import read_config
from mishear.run_files.folder import earlier_config

PathName = str | PathLike[str]
Values = Mapping[str, Any]

RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.yaml"))}
# These belong to one call. With `wandb`, a config would make its next user upload their work.
_NOT_STORED = ("config", "resume", "wandb", "epochs", "sample_rate", "title", "label", "details")


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    """What every job takes.

    Args:
        config: A YAML file of options or, for train, a recipe's name. Later ones override it, as do other options.
        seed: Fixes every random choice.
    """

    command: ClassVar[str]

    config: PathName | Sequence[PathName] | None = field(default=None, metadata={"repeats": None})
    seed: int = 0

    @classmethod
    def kind_for(cls, given: Values) -> type[Self]:
        """Return the class of the settings that these values are for."""
        return cls

    @classmethod
    def of(cls, given: Values, may_lack: bool = False) -> Self:
        """Return checked settings: those of a run that resumes, then each config's in turn, then the `given` values."""
        kind = cls.kind_for(given)
        settings = validated(kind, kind.merged([*kind.layers(given), given]), may_lack=may_lack)
        check_number("seed", settings.seed, at_least=0, below=2**63)
        return settings

    @classmethod
    def layers(cls, given: Values) -> list[Values]:
        """Return what lies under the `given` values, from the bottom up: config files, and an attack's own fields."""
        layers: list[Values] = list(map(read_config, cls.config_files(given)))
        if isinstance(attack := given.get("attack"), Attack):
            layers.append(options_of(attack, fields_by_key(cls)))
            if attack.eps is not None and cls.command != "train":
                layers.append({"eps": None})  # a sweep then takes clean audio and the attack's own budget
        return layers

    @classmethod
    def config_files(cls, given: Values) -> list[Path]:
        """Return the config of a run that resumes, and those that `given` names."""
        out = given.get("out") if given.get("resume") else None
        paths = earlier_config(Path(out).expanduser(), cls.command) if out else []
        for name in map(str, as_list(given.get("config"))):
            if name in RECIPES and cls.command != "train":
                raise InputError(f"{name} is a recipe for mishear train; here --config takes a YAML file")
            paths.append(RECIPES.get(name, Path(name).expanduser()))
            if not paths[-1].is_file():
                raise InputError(f"no config file or recipe named {name!r}; recipes are {', '.join(RECIPES)}")
        return paths

    @classmethod
    def merged(cls, layers: Iterable[Values]) -> dict[str, Any]:
        """Lay values over each other. A group, such as `trainer`, may be nested or have dotted keys."""
        groups = {key for key, own in fields_by_key(cls).items() if is_dataclass(own.type)}
        values: dict[str, Any] = {}
        for key, value in (item for layer in layers for item in layer.items()):
            group, dot, name = str(key).partition(".")
            if group not in groups:
                values[str(key)] = value
            elif dot or isinstance(value, Mapping) or is_dataclass(value):
                own = {name: value} if dot else value if isinstance(value, Mapping) else asdict(value)
                values[group] = {**values.get(group, {}), **own}
            elif value is not None:
                raise InputError(f"{key} is a group of options, so it takes `name: value` pairs")
        return values

    def stored(self) -> dict[str, Any]:
        """Return the settings as config.yaml holds them."""
        values = {key: getattr(self, own.name) for key, own in fields_by_key(self).items() if key not in _NOT_STORED}
        return {key: asdict(value) if is_dataclass(value) else value for key, value in values.items()}  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class RunSettings(JobSettings):
    """What a job takes that can keep its work in a folder.

    Args:
        out: A new folder for the run. In Python it may be left out, and nothing is then written.
        trainer: The devices and the precision, as a dict of Lightning's options.
    """

    out: PathName | None = None
    trainer: TrainerConfig = field(default_factory=TrainerConfig)

    @property
    def folder(self) -> Path | None:
        """The run's folder, if it has one."""
        return None if self.out is None else Path(self.out).expanduser()


@dataclass(frozen=True, kw_only=True)
class LongRunSettings(RunSettings):
    """What a job takes that may run for hours.

    Args:
        resume: Continue the run in `out`, or start it.
        wandb: Also log to this Weights & Biases project.
        tensorboard: Also log to TensorBoard, in the run's folder.
        title: The heading of the run's report. If unset, one that names the models and the data.
        label: What the report calls each model, in their order. If unset, the end of its name or path.
    """

    resume: bool = False
    wandb: str | None = None
    tensorboard: bool = False
    title: str | None = None
    label: str | Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class DataSettings(LongRunSettings):
    """What a job takes that goes through a corpus.

    Args:
        limit: Use at most this many utterances of each split, evenly spaced.
        skip_bad: Leave out and count what cannot be read or spelled.
    """

    limit: int | None = None
    skip_bad: bool = False

    def data_name(self, key: str = "data") -> Any:
        """Return what config.yaml says of an option that takes data, which in Python may lie in memory."""
        data = getattr(self, key)
        names = data if isinstance(data, list) else [data]
        return data if all(isinstance(name, str | None) for name in names) else "in memory"


def with_keywords[**P, S: "JobSettings", R](settings_class: Callable[P, S], job: Callable[[S], R]) -> Callable[P, R]:
    """Return `job` as a function whose signature and documentation are those of its settings."""
    kind: Any = settings_class
    signature, keys = inspect.signature(kind), {own.name: key for key, own in fields_by_key(kind).items()}
    positional = [name for name, own in signature.parameters.items() if own.kind is own.POSITIONAL_OR_KEYWORD]

    def call(*values: P.args, **options: P.kwargs) -> R:
        if len(values) > len(positional) or not options.keys().isdisjoint(positional[: len(values)]):
            raise TypeError(f"{kind.command}() takes {' and '.join(positional)} once, and its options as keywords")
        given = dict(zip(positional, values, strict=False)) | options
        with quiet_libraries():
            return job(kind.of({keys.get(name, name): value for name, value in given.items()}))

    docs = field_docs(kind)
    lines = (indent(fill(f"{name}: {docs[name]}", 112, subsequent_indent="    "), "    ") for name in keys)
    call.__name__ = call.__qualname__ = kind.command
    call.__module__, call.__doc__ = job.__module__, "\n".join([str(inspect.getdoc(job)), "", "Args:", *lines])
    call.__signature__ = signature.replace(return_annotation=inspect.signature(job).return_annotation)  # type: ignore[attr-defined]
    return call

"""From what `--recognizer` and `--separator` take to a loaded model."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from torch import nn

from mishear import checkpoints
from mishear.core.download import cache_folder, fetch_file
from mishear.core.errors import InputError, check_number
from mishear.models import lightning_checkpoint
from mishear.models.asteroid_files import HUB_FILE, asteroid_model
from mishear.models.deepspeech2.upstream import upstream_model
from mishear.models.hub import hub_file, is_hub_id
from mishear.models.huggingface.pretrained import ADAPTER_CONFIG
from mishear.models.inert_pickle import load_inert
from mishear.models.model_file import is_difference, is_model_file, load_model
from mishear.models.recognizer import Recognizer
from mishear.models.separator import Separator

SHIPPED = {path.stem: path for path in sorted(Path(checkpoints.__file__).parent.glob("*.safetensors"))}
RELEASES_URL = "https://github.com/SeanNaren/deepspeech.pytorch/releases/download"
_RELEASED = {
    "deepspeech-an4-v2": "v2.0/an4_pretrained_v2.pth",
    "deepspeech-an4-v3": "V3.0/an4_pretrained_v3.ckpt",
    "deepspeech-librispeech-v2": "v2.0/librispeech_pretrained_v2.pth",
    "deepspeech-librispeech-v3": "V3.0/librispeech_pretrained_v3.ckpt",
    "deepspeech-ted-v2": "v2.0/ted_pretrained_v2.pth",
    "deepspeech-ted-v3": "V3.0/ted_pretrained_v3.ckpt",
}
_SEPARATOR_NAMES = [name for name in SHIPPED if name.startswith("convtasnet")]


def _model_in(path: Path, read_foreign: Callable[[Path, Any], nn.Module]) -> nn.Module:
    if path.suffix == ".safetensors":
        return load_model(path)
    is_ours = isinstance(checkpoint := load_inert(path), dict) and lightning_checkpoint.KEY in checkpoint
    return (lightning_checkpoint.model_in if is_ours else read_foreign)(path, checkpoint)


def _recognizer_in(path: Path) -> Recognizer:
    model = _model_in(path, upstream_model)
    if not isinstance(model, Recognizer):
        raise InputError(f"{path} is a separator; give it as --separator")
    return model


def _released(file: str) -> Recognizer:
    return _recognizer_in(fetch_file(f"{RELEASES_URL}/{file}", cache_folder() / "models" / Path(file).name))


RECOGNIZERS: dict[str, Callable[[], Recognizer]] = {
    **{name: partial(_recognizer_in, path) for name, path in SHIPPED.items() if name not in _SEPARATOR_NAMES},
    **{name: partial(_released, file) for name, file in _RELEASED.items()},
}


def load_recognizer(name: str | PathLike[str]) -> Recognizer:
    """Load a recogniser, on the CPU and in eval mode.

    Args:
        name: A shipped or released name, a Hugging Face id or folder, a model file or a Lightning checkpoint.
    """
    model = _recognizer_named(fspath(name)).eval()
    model.name = fspath(name)
    return model


def as_recognizer(model: object) -> Recognizer:
    """Return a recogniser as it is, the one that is named, or the one that a checkpoint describes."""
    if isinstance(model, str | PathLike):
        return load_recognizer(model)
    return Recognizer.checked(lightning_checkpoint.rebuild(model) if isinstance(model, Mapping) else model)


def as_separator(model: object, sample_rate: int | None = None) -> Separator:
    """Do the same for a separator."""
    if isinstance(model, str | PathLike):
        return load_separator(fspath(model), sample_rate)
    if not isinstance(model := lightning_checkpoint.rebuild(model) if isinstance(model, Mapping) else model, Separator):
        raise InputError(f"a {type(model).__name__} is not a separator; subclass mishear.Separator")
    return model


def name_of(model: object) -> str:
    """Return what results call a model, or a model's name or path."""
    return fspath(model) if isinstance(model, str | PathLike) else getattr(model, "name", None) or type(model).__name__


def _recognizer_named(name: str) -> Recognizer:
    if name in RECOGNIZERS:
        return RECOGNIZERS[name]()
    if name in _SEPARATOR_NAMES:
        raise InputError(f"{name} is a separator; give it as --separator")
    if (source := hugging_face_source(name)) is not None:
        from mishear.models.huggingface.loading import load_pretrained  # transformers takes seconds to import

        return load_pretrained(source)
    return _recognizer_in(_model_file(name, "recognizer", RECOGNIZERS))


def hugging_face_source(name: str) -> str | None:
    """Return the Hub id or the folder if `name` is one of those or the weights in such a folder, and otherwise None."""
    if name in RECOGNIZERS:
        return None
    path = Path(name).expanduser()
    if path.name == "model.safetensors" and path.is_file() and not is_model_file(path):
        path = path.parent
    is_folder = any((path / file).is_file() for file in ("config.json", ADAPTER_CONFIG))
    return name if is_hub_id(name) else str(path) if is_folder else None


def is_hugging_face_model(name: str) -> bool:
    """Say whether `name` stands for such a model, or for a difference from one, without loading it."""
    return hugging_face_source(name) is not None or is_difference(SHIPPED.get(name, Path(name).expanduser()))


def load_separator(name: str, sample_rate: int | None = None) -> Separator:
    """Load a separator, on the CPU and in eval mode.

    Args:
        name: A shipped name, a Hugging Face id or folder, or a file.
        sample_rate: The rate in Hz at which it runs, in place of the one that its file gives.
    """
    if is_hub_id(name):
        path = hub_file(name, HUB_FILE)
    elif not (path := Path(name).expanduser() / HUB_FILE).is_file():
        path = _model_file(name, "separator", _SEPARATOR_NAMES)
    model = _model_in(path, asteroid_model)
    if not isinstance(model, Separator):
        raise InputError(f"{name} is a recogniser; give it as --recognizer")
    if sample_rate is not None:
        check_number("separator_rate", sample_rate, at_least=4000, at_most=192_000)
        model.sample_rate = sample_rate
    model.name = name
    return model.eval()


def _model_file(name: str, kind: str, names: Iterable[str]) -> Path:
    path = SHIPPED.get(name, Path(name).expanduser())
    if path.is_dir():
        raise InputError(f"{name} is a folder; give a model file, such as {path / 'model.safetensors'}")
    if not path.is_file():
        raise InputError(f"no model file or {kind} named {name!r}; give a Hugging Face id or one of {', '.join(names)}")
    return path

"""From what `--recognizer` takes to a loaded model."""

from pathlib import Path

from mishear import checkpoints
from mishear.core.download import cache_folder, fetch_file
from mishear.core.errors import InputError
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.deepspeech2.upstream import load_upstream_checkpoint
from mishear.models.model_file import load_model

SHIPPED = {path.stem: path for path in sorted(Path(checkpoints.__file__).parent.glob("*.safetensors"))}
RELEASES_URL = "https://github.com/SeanNaren/deepspeech.pytorch/releases/download"
RELEASED = {
    "deepspeech-an4-v2": "v2.0/an4_pretrained_v2.pth",
    "deepspeech-an4-v3": "V3.0/an4_pretrained_v3.ckpt",
    "deepspeech-librispeech-v2": "v2.0/librispeech_pretrained_v2.pth",
    "deepspeech-librispeech-v3": "V3.0/librispeech_pretrained_v3.ckpt",
    "deepspeech-ted-v2": "v2.0/ted_pretrained_v2.pth",
    "deepspeech-ted-v3": "V3.0/ted_pretrained_v3.ckpt",
}


def load_recognizer(name: str) -> DeepSpeech2:
    """A shipped name, a released name or a file, in eval mode."""
    path = _locate(name)
    return (load_model(path) if path.suffix == ".safetensors" else load_upstream_checkpoint(path)).eval()


def _locate(name: str) -> Path:
    if name in SHIPPED:
        return SHIPPED[name]
    if name in RELEASED:
        return fetch_file(f"{RELEASES_URL}/{RELEASED[name]}", cache_folder() / "models" / Path(RELEASED[name]).name)
    path = Path(name).expanduser()
    if path.is_dir():
        raise InputError(f"{name} is a folder; give a model file, such as {path / 'model.safetensors'}")
    if not path.is_file():
        raise InputError(f"no model file or recognizer named {name!r}; names are {', '.join([*SHIPPED, *RELEASED])}")
    return path

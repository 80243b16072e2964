"""`last.ckpt`: the whole state of a training run."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning_fabric.plugins import TorchCheckpointIO

from mishear.core.errors import InputError, check_format_version
from mishear.core.files import write_file
from mishear.run_files.names import MODEL_FILE, STATE_FILE

FORMAT_VERSION = 3


class Position(NamedTuple):
    """How far training has come."""

    epoch: int = 0
    batches: int = 0  # that are done in that epoch


START = Position()


class SavedState(NamedTuple):
    path: Path | None
    position: Position


class WholeFileIO(TorchCheckpointIO):
    """Lightning's own goes through the system's temporary folder, and copies from there if that is another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_file(Path(path), buffer.getbuffer())


def stamp(checkpoint: dict[str, Any], position: Position) -> None:
    checkpoint.update(mishear_format_version=FORMAT_VERSION, mishear_position=tuple(position))


def saved_state(folder: Path, devices: int) -> SavedState:
    path, model = folder / STATE_FILE, folder / MODEL_FILE
    if not path.exists():
        if model.exists():
            raise InputError(f"{path} is missing, so the run cannot resume; start a new one from {model}")
        return SavedState(None, START)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        version = state.get("mishear_format_version")
    except Exception:  # damaged bytes can make the unpickler raise nearly anything
        raise InputError(f"{path} is damaged; start a new run from {model}") from None
    check_format_version(path, version, FORMAT_VERSION)
    if version > 1:
        return SavedState(path, Position(*state["mishear_position"]))
    # Version 1 was only ever written by one device, at the end of an epoch.
    if devices > 1:
        raise InputError(f"cannot resume {folder} on {devices} devices, since it began on one")
    return SavedState(path, Position(state["epoch"] + 1))


def migrate_average(checkpoint: dict[str, Any], module: torch.nn.Module) -> None:
    """Version 2 kept a list of averaged weights. Put those where Lightning's WeightAveraging keeps its own."""
    if average := checkpoint.pop("mishear_average", None):
        current, steps = checkpoint["state_dict"], checkpoint["global_step"]
        buffers = (name for name, buffer in module.named_buffers() if buffer.is_floating_point())
        by_name = dict(zip([*dict(module.named_parameters()), *buffers], average, strict=True))
        checkpoint["state_dict"] = {name: by_name.get(name, weight) for name, weight in current.items()}
        checkpoint.update(current_model_state=current, averaging_state={"n_averaged": torch.tensor(steps)})
        checkpoint["callbacks"]["WeightAveraging"] = {"latest_update_step": steps}

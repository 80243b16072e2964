"""`patterns/`: the universal perturbations that a run fitted."""

import json
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from mishear.core.audio import encode_wav
from mishear.core.errors import check_format_version
from mishear.core.files import write_file

FORMAT_VERSION = 1


def pattern_file(place: str) -> str:
    """Return the path, within a run's folder, of the pattern of one model and budget."""
    return f"patterns/{place}.safetensors"


def write_pattern(path: Path, pattern: Tensor, failure: str | None, threat: str, eps: float) -> None:
    """Store a pattern, with the reason why its fitting failed, if it did. A prefix also gets a WAV file."""
    if threat == "prefix" and failure is None:
        write_file(path.with_suffix(".wav"), encode_wav(eps * pattern))
    facts = {"format_version": FORMAT_VERSION, "threat": threat, "eps": eps, "failure": failure}
    write_file(path, safetensors.torch.save({"pattern": pattern.cpu()}, {"mishear": json.dumps(facts)}))


def read_pattern(path: Path) -> tuple[Tensor, str | None]:
    """Return a stored pattern and its failure."""
    with safetensors.safe_open(path, "pt") as file:
        facts = json.loads(file.metadata()["mishear"])
        check_format_version(path, facts["format_version"], FORMAT_VERSION)
        return file.get_tensor("pattern"), facts.get("failure")


def write_draft(path: Path, state: Tensor, steps: int) -> None:
    """Store a fit that is under way: its pattern and the optimiser's moments, stacked, after this many steps."""
    write_file(path, safetensors.torch.save({"state": state.cpu(), "steps": torch.tensor(steps)}))


def read_draft(path: Path, device: torch.device) -> tuple[Tensor, int]:
    """Return what `write_draft` stored."""
    stored = safetensors.torch.load(path.read_bytes())
    return stored["state"].to(device), int(stored["steps"])

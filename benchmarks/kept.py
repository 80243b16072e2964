"""Finished attacks, kept on disk so that a long comparison resumes."""

import hashlib
import io
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import mishear
from mishear.benchmarks.race import Setting, timed
from mishear.core.files import safe_name, write_file


class Kept(NamedTuple):
    seconds: float
    result: Tensor


def kept(setting: Setting, model: str, attack: str, ids: Sequence[str], work: Callable[[], Tensor]) -> Kept:
    """Return what `work` makes of these clips, and its time. `attack` must name every setting that matters."""
    timing = f"{setting.device.type}_{setting.precision}_{setting.clock.name.split()[0]}"
    path = setting.out / "attacks" / timing / safe_name(model) / attack / f"{safe_name('_'.join(ids))}.pt"
    if not path.exists():
        print(f"{model}: {attack} on {len(ids)} clip(s) from {ids[0]}", file=sys.stderr, flush=True)
        torch.manual_seed(0)
        torch.save(timed(setting.autocast()(work), setting.device, setting.clock), content := io.BytesIO())
        write_file(path, content.getbuffer())
    return Kept(*torch.load(path, map_location=setting.device))


@cache
def todays_auto() -> str:
    """Return a name for `auto` that changes with the code under it. The other attacks are fixed by their papers."""
    root = Path(mishear.__file__).parent
    sources = sorted(path for folder in ("attacks", "models") for path in (root / folder).rglob("*.py"))
    return f"auto-{hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()[:8]}"

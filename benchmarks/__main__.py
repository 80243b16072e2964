"""`make bench`: tables on standard output, progress on standard error."""

import argparse
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from mishear.benchmarks import chain, epoch, hardening, index, pgd_step, scaling, strength, targeted
from mishear.benchmarks.race import Setting
from mishear.cli.main import configure_messages, silence_irrelevant_advice

_PARTS: dict[str, Callable[[Setting], None]] = {
    "small": pgd_step.small,
    "full-size": pgd_step.full_size,
    "epoch": epoch.default_recipe,
    "utterances": scaling.utterances,
    "length": scaling.clip_length,
    "index": index.librispeech_size,
    "hardening": hardening.fast_recipe,
    "chain": chain.shortest_mixtures,
    "auto": partial(strength.every_budget, "ds2-an4"),
    "auto-robust": partial(strength.every_budget, "ds2-an4-robust"),
    "cw": targeted.small,
    "cw-art": targeted.beside_art,
    "cw-wav2vec2": targeted.wav2vec2,
}


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    parser = argparse.ArgumentParser(prog="python -m mishear.benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    precision = "16-mixed" if device.type == "cuda" else "32-true"
    parser.add_argument("--precision", choices=("32-true", "bf16-mixed", "16-mixed"), default=precision)
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="Where hardening keeps its models.")
    options = parser.parse_args()
    data = Path(os.environ.get("MISHEAR_TEST_DATA", "../shared")).resolve() / "data"
    if not (data / "an4").is_dir():
        parser.error(f"{data} lacks the test speech; set MISHEAR_TEST_DATA (see docs/development.md)")

    silence_irrelevant_advice()
    configure_messages()
    print(f"{_hardware(device)}, {torch.get_num_threads()} thread(s), torch {torch.__version__}, {options.precision}")
    for part in options.parts:
        _PARTS[part](Setting(data, options.out, device, options.precision, options.rounds))


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return " ".join([*names[:1], torch.backends.cpu.get_cpu_capability()])


if __name__ == "__main__":
    main()

"""`make bench`: tables on standard output, progress on standard error."""

import argparse
import fnmatch
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from mishear.benchmarks import (
    chain,
    damage,
    epoch,
    first_hit,
    hardening,
    index,
    overhead,
    overturn,
    pgd_step,
    pretrained_step,
    protocols,
    scaling,
    strength,
    targeted,
)
from mishear.benchmarks.machine import describe_machine, speech_folder
from mishear.benchmarks.race import Setting
from mishear.benchmarks.stock import PARAKEET, WAV2VEC2, WHISPER
from mishear.cli.main import configure_messages
from mishear.core.errors import InputError
from mishear.core.quiet import quiet_libraries, silence_irrelevant_advice

_PARTS: dict[str, Callable[[Setting], None]] = {
    "small": pgd_step.small,
    "full-size": pgd_step.full_size,
    "whisper": pretrained_step.whisper,
    "wav2vec2": partial(pretrained_step.sweep, WAV2VEC2),
    "parakeet": partial(pretrained_step.sweep, PARAKEET),
    "rivals-wav2vec2": partial(damage.shortest_clips, WAV2VEC2),
    "rivals-whisper": partial(damage.shortest_clips, WHISPER),
    "first-hit": first_hit.readme_command,
    "epoch": epoch.default_recipe,
    "tensors": overhead.attack_on_tensors,
    "start-up": overhead.start_up,
    "utterances": scaling.utterances,
    "length": scaling.clip_length,
    "index": index.librispeech_size,
    "hardening": hardening.fast_recipe,
    "chain": chain.shortest_mixtures,
    "auto": partial(strength.every_budget, "ds2-an4"),
    "auto-robust": partial(strength.every_budget, "ds2-an4-robust"),
    "overturn": overturn.chosen_cases,
    "protocols": protocols.chosen_cases,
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
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="Keeps hardened models and attacks.")
    cases = [*overturn.CASES, *protocols.CASES]
    about_cases = f"Of overturn and protocols, by name or as a pattern such as 'lm/*': {', '.join(cases)}."
    parser.add_argument("--cases", nargs="+", default=["*"], metavar="CASE", help=about_cases)
    about_clips = "For overturn, protocols and rivals-*."
    parser.add_argument("--clips", type=int, choices=range(1, 3000), metavar="N", help=about_clips)
    parser.add_argument("--split", choices=("test", "validation"), default="test", help=about_clips)
    options = parser.parse_args()
    if unknown := [pattern for pattern in options.cases if not fnmatch.filter(cases, pattern)]:
        parser.error(f"no case matches {unknown[0]}; --help lists them")
    try:
        data = speech_folder()
    except InputError as error:
        parser.error(str(error))

    chosen = options.cases, options.clips, options.split
    setting = Setting(data, options.out, device, options.precision, options.rounds, *chosen)
    silence_irrelevant_advice()
    configure_messages()
    print(f"{describe_machine()}, {options.precision}")
    with quiet_libraries():
        for part in options.parts:
            _PARTS[part](setting)


if __name__ == "__main__":
    main()

"""What mishear adds to the work that no attack or command can avoid."""

import subprocess
import sys
from functools import partial

import torch

from mishear.attacks import PGD
from mishear.benchmarks.pgd_step import an4_test
from mishear.benchmarks.race import Contender, Setting, print_table, race
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.datamodules.batching import BatchKey
from mishear.models import Recognizer, load

_STEPS = 10


def attack_on_tensors(setting: Setting) -> None:
    """The bare passes have frozen weights, as the attack does, and so compute no gradient that it can skip."""
    for name, clips in ("ds2-an4", 1), ("ds2-an4", 12), ("facebook/wav2vec2-base-960h", 1):
        batch = an4_test(setting, clips)[BatchKey(list(range(clips)), 0)].to(setting.device)
        model = load(name).to(setting.device).requires_grad_(False)
        for module in model.modules():
            module.training = isinstance(module, torch.nn.RNNBase)  # cuDNN has no backward pass in eval mode
        arguments = model, batch.audio, [text for (text,) in batch.texts], batch.lengths
        contenders = [Contender("Bare forward and backward passes", partial(_bare_passes, *arguments))]
        for threat in "snr", "relative-audio":
            contenders.append(
                Contender(f"`PGD` under `{threat}`", partial(PGD(threat=threat, steps=_STEPS), *arguments))
            )
        with setting.autocast():
            PGD(steps=1)(*arguments)  # which builds the kernels
            race(contenders, setting.rounds, setting.device)
        print_table(
            f"{_STEPS} steps on `{name}`, {clips} clip(s) of {batch.lengths.sum() / SAMPLE_RATE:.0f} s", contenders
        )


def start_up(setting: Setting) -> None:
    commands = {
        "Importing torch and Lightning": ["-c", "import torch, pytorch_lightning"],
        "`mishear attack --help`": ["-m", "mishear", "attack", "--help"],
        "`mishear train --print_config`": ["-m", "mishear", "train", "--print_config"],
    }
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    contenders = [Contender(name, partial(run, [sys.executable, *words])) for name, words in commands.items()]
    race(contenders, setting.rounds, setting.device)
    print_table("Starting a process", contenders)


def _bare_passes(model: Recognizer, audio: torch.Tensor, texts: list[str], lengths: torch.Tensor) -> None:
    for _ in range(_STEPS):
        samples = audio.clone().requires_grad_()
        model.loss(Waveforms(samples, lengths), texts).sum().backward()

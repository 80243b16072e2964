"""Checks that the device gives the CPU's gradients and error rates."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from mishear.attacks import FGSM
from mishear.gpu_check.bench import DATA, RECOGNIZER, SEPARATOR, Bench, require
from mishear.jobs import evaluate
from mishear.models.modes import frozen
from mishear.reports.report import Report


class Tolerance(NamedTuple):
    """How far a precision may be from the CPU's float32, on the worst clip."""

    loss: float  # as a share of the loss
    cosine: float  # the least, between the two gradients


# cuDNN's float32 is TF32, which has the 10 bits of float16. bfloat16 has 7.
TOLERANCES = {"32-true": Tolerance(0.01, 0.99), "16-mixed": Tolerance(0.01, 0.98), "bf16-mixed": Tolerance(0.03, 0.9)}
# An attack's steps drift apart with rounding, where clean audio is decoded in float32 in every precision.
_CLEAN_WER_GAP, _ATTACKED_WER_GAP, _SPARE_WORDS = 0.01, 0.1, 2


def gradients(name: str, bench: Bench) -> str:
    """Compare each clip's loss, and the gradient that an attack follows."""

    def measure(own: Bench) -> tuple[Tensor, Tensor]:
        pipeline = own.pipeline(name).to(own.device)
        batch = own.batch_for(pipeline)
        # Under an SNR, a step from the clean audio is a multiple of the gradient.
        step = FGSM(threat="snr", objective="untargeted", keep_best=False)
        with own.autocast(), torch.no_grad(), frozen(pipeline, own.device):
            losses = pipeline.loss(batch.waveforms, batch.texts, batch.sources)
            change = step(pipeline, batch.audio, batch.texts, batch.lengths, batch.sources) - batch.audio
        return losses.cpu(), change.cpu()

    (losses, change), (cpu_losses, cpu_change) = measure(bench), bench.on_cpu(f"gradients of {name}", measure)
    # Below one nat, a loss is compared by its difference.
    gap = float(((losses - cpu_losses).abs() / cpu_losses.clamp_min(1)).max())
    cosine, allowed = float(cosine_similarity(change, cpu_change).min()), TOLERANCES[str(bench.trainer.precision)]
    return require(
        gap <= allowed.loss and cosine >= allowed.cosine,
        f"cosine {cosine:.4f} (at least {allowed.cosine}), loss off by {gap:.2%} (at most {allowed.loss:.0%})",
    )


def error_rates(name: str, bench: Bench) -> str:
    """Compare the WERs of a shipped recogniser or chain, clean and under PGD."""
    options: dict[str, Any] = {"eps": [0, 0.1], "limit": bench.sized(72, 2)}
    if name == SEPARATOR:
        options = {"separator": name, "objective": "untargeted", "eps": [0, 0.003], "limit": bench.sized(8, 1)}

    def measure(own: Bench) -> Report:
        steps = own.sized(5, 1)
        return evaluate(RECOGNIZER, DATA, attack="pgd", steps=steps, checks=0, trainer=own.trainer_options, **options)

    ours, cpu = measure(bench), bench.on_cpu(f"error rates of {name}", measure)
    spare = _SPARE_WORDS / sum(row.word_count for row in cpu.results if not row.eps)
    findings, holds = [], True
    for kind, gap, cell, cpu_cell in zip(
        ("clean", "attacked"), (_CLEAN_WER_GAP, _ATTACKED_WER_GAP), ours.cells, cpu.cells, strict=True
    ):
        require(not cell.failures and not cpu_cell.failures, "an attack failed")
        assert cell.wer is not None and cpu_cell.wer is not None
        holds &= abs(cell.wer - cpu_cell.wer) <= gap + spare
        findings.append(f"{kind} WER {cell.wer:.1%} (the CPU's {cpu_cell.wer:.1%}, within {gap + spare:.1%})")
    return require(holds, ", ".join(findings))

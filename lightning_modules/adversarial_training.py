"""Madry et al.'s min-max training: the attack raises the loss, then the weights lower it."""

from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import Snr
from mishear.core.batch import Batch
from mishear.core.seeding import derive_seed
from mishear.core.signals import Signal
from mishear.lightning_modules.collapse import CollapseStop
from mishear.lightning_modules.training import Training
from mishear.lightning_modules.training_settings import Adversary, Optimizer
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.scoring.error_rates import ErrorRates


class AdversarialTraining(Training):
    """With eps 0 this is ordinary training. The score is the mean of the clean and the attacked WER."""

    def __init__(
        self,
        recognizer: Recognizer,
        eps: float,
        attack: AttackSettings | None = None,
        adversary: Adversary | None = None,
        optimizer: Optimizer | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(optimizer)
        self.pipeline = Pipeline(recognizer).train()
        self.eps = eps
        self.adversary = adversary or Adversary()
        self.seed = seed
        attack = attack or AttackSettings()
        self.inner_attack = attack.for_training(self.pipeline, eps)
        validation = AttackSettings("pgd", attack.threat, self.adversary.validation_steps)
        self.validation_attack = validation.build(self.pipeline, eps, seed)
        self.clean_errors, self.attacked_errors = ErrorRates(), ErrorRates()
        for module in recognizer.modules():
            if isinstance(module, nn.Dropout):
                module.p = self.optimizer_settings.dropout
            # A trained model keeps its statistics, so the attack and the weight update see the same function.
            if isinstance(module, _BatchNorm) and eps and module.num_batches_tracked:
                module.eval()

    def configure_callbacks(self) -> list[Callback]:
        rise = self.adversary.collapse_rise
        return [CollapseStop(rise)] if rise is not None and self.eps else []

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        # Seeding each step makes dropout, and so a resumed run, independent of what was drawn before.
        step_seed = derive_seed(self.seed, self.current_epoch, batch_index)
        torch.manual_seed(step_seed)
        ramp = self.adversary.eps_factor((self.global_step + 1) / self.trainer.estimated_stepping_batches)
        eps = self.inner_attack.threat.scaled(self.eps, ramp)
        signal, failures = self._training_input(batch, eps, step_seed)

        copies = len(signal.lengths) // len(batch.ids)
        losses = self.pipeline.loss(signal, batch.texts * copies).view(copies, -1)
        characters = losses.new_tensor([max(1, sum(map(len, texts))) for texts in batch.texts])
        too_short = losses[0].isposinf()  # sped up until its text no longer fits
        means = (losses.masked_fill(too_short, 0.0) / characters).mean(dim=1)
        loss = torch.lerp(means[0], means[-1], self.adversary.clean_share)

        per_epoch: dict[str, Any] = {"on_step": False, "on_epoch": True, "batch_size": len(batch.ids)}
        self.log("train_loss", loss, **per_epoch)
        self.log("eps", eps, reduce_fx="min" if self.inner_attack.threat is Snr else "max", **per_epoch)
        counts: dict[str, Any] = {"attack_failures": float(failures), "skipped_clips": too_short.sum().float()}
        self.log_dict(counts, reduce_fx="sum", **per_epoch)
        return loss

    def _training_input(self, batch: Batch, eps: float, seed: int) -> tuple[Signal, int]:
        """The attacked batch, followed by its clean copy if that has a share of the loss; and the failed attacks."""
        if eps == 0:
            return batch.waveforms, 0
        example = replace(self.inner_attack, eps=eps, seed=seed)(self.pipeline, batch)
        signal = example.signal
        if self.adversary.clean_share:
            clean = example.threat.render(example.threat.zero())
            signal = type(signal)(*map(torch.cat, zip(signal, clean, strict=True)))
        return signal, sum(failure is not None for failure in example.failures)

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        references = list(chain(*batch.texts))
        self.clean_errors.update(references, list(chain(*self.pipeline.transcribe(batch.waveforms))))
        if self.eps == 0:
            return
        example = self.validation_attack(self.pipeline, batch)
        # An attack that could not run must not make these weights look like the best.
        heard = zip(self.pipeline.transcribe(example.signal), example.failures, strict=True)
        self.attacked_errors.update(references, ["" if failure else text for texts, failure in heard for text in texts])

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self.validation_step(batch, batch_index)

    def on_validation_epoch_end(self) -> None:
        self._log_error_rates("val")

    def on_test_epoch_end(self) -> None:
        self._log_error_rates("test")

    def _log_error_rates(self, stage: str) -> None:
        metrics = {stage: self.clean_errors} | ({f"{stage}_attacked": self.attacked_errors} if self.eps else {})
        wers = []
        for prefix, metric in metrics.items():
            rates = metric.compute()
            metric.reset()
            self.log_dict({f"{prefix}_wer": rates["wer"], f"{prefix}_cer": rates["cer"]})
            wers.append(rates["wer"])
        self.log(f"{stage}_score", sum(wers) / len(wers))

"""Madry et al.'s min-max training: the attack raises the loss, then the weights lower it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import fmean

import torch
from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mishear.attacks.settings import AttackSettings
from mishear.core.batch import Batch, Transcripts
from mishear.core.seeding import derive_seed
from mishear.core.signals import Signal, row_norms
from mishear.core.text import spoken
from mishear.lightning_modules.callbacks.collapse import CollapseStop
from mishear.lightning_modules.memory import Loss, announce_split, in_parts, recomputed_in_parts
from mishear.lightning_modules.training_module import TrainingModule
from mishear.lightning_modules.training_settings import AdversaryConfig, OptimizerConfig
from mishear.models.ctc import CtcRecognizer
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.scoring.metric import ErrorRates
from mishear.scoring.text_rules import TextRule

_CLEAN, _ATTACKED = "", "attacked_"  # as they begin the names of scores


class AdversarialTraining(TrainingModule):
    """With eps 0 this is ordinary training. The score is the mean of the clean and the attacked WER."""

    def __init__(
        self,
        recognizer: Recognizer,
        eps: float,
        attack: AttackSettings | None = None,
        adversary: AdversaryConfig | None = None,
        optimizer: OptimizerConfig | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(optimizer)
        language = recognizer.alphabet.language if isinstance(recognizer, CtcRecognizer) else recognizer.language
        self.pipeline = Pipeline(recognizer, text_rule=TextRule("basic", language)).train()
        self.eps = eps
        self.adversary = adversary or AdversaryConfig()
        self.seed = seed
        attack = attack or AttackSettings()
        self.inner_attack = attack.for_training(self.pipeline, eps)
        validation = AttackSettings("pgd", attack.threat, self.adversary.validation_steps)
        self.validation_attack = validation.build(self.pipeline, eps, seed)
        self.clean_errors, self.attacked_errors = ErrorRates(), ErrorRates()
        self.errors = {_CLEAN: self.clean_errors} | ({_ATTACKED: self.attacked_errors} if eps else {})
        for module in recognizer.modules():
            if isinstance(module, nn.Dropout):
                module.p = self.optimizer_settings.dropout
            # A trained model keeps its statistics, so the attack and the weight update see the same function.
            if isinstance(module, _BatchNorm) and eps and module.num_batches_tracked:
                module.eval()

    def configure_callbacks(self) -> list[Callback]:
        rise = self.adversary.collapse_rise
        return [CollapseStop(rise)] if rise is not None and self.eps else []

    def eps_at(self, step: int) -> float:
        """Steps count from 1."""
        return self.inner_attack.threat.scaled(self.eps, self.adversary.eps_factor(step / self.total_steps))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        # Seeding each step makes dropout, and so a resumed run, independent of what was drawn before.
        step_seed = derive_seed(self.seed, self.current_epoch, batch_index)
        torch.manual_seed(step_seed + self.global_rank)
        eps = self.eps_at(self.global_step + 1)
        parts = in_parts(partial(self._training_input, eps=eps, seed=step_seed), batch)
        losses = self._training_losses(parts)
        too_short = losses[0].isposinf()  # sped up until its text no longer fits
        attacked, clean = losses.masked_fill(too_short, 0.0)[[0, -1]]
        mixed = torch.lerp(attacked, clean, self.adversary.clean_share)

        tally = self.step_tally
        tally.add("skipped_clips", float(too_short.sum()))
        tally.add_to_mean("train_loss", mixed[~too_short])
        if eps:
            tally.add_to_mean("train_attacked_loss", losses[0])
        if len(losses) > 1 or not eps:
            tally.add_to_mean("train_clean_loss", losses[-1])
        return mixed.mean()

    def _training_input(self, batch: Batch, eps: float, seed: int) -> tuple[Signal, list[Transcripts]]:
        """The attacked batch, followed by its clean copy if that has a share of the loss."""
        if eps == 0:
            self.step_tally.add("attack_failures", 0)
            return batch.waveforms, batch.texts
        example = replace(self.inner_attack, eps=eps, seed=seed)(self.pipeline, batch)
        signal, threat = example.signal, example.threat
        if self.adversary.clean_share:
            signal = type(signal)(*map(torch.cat, zip(signal, threat.render(threat.zero()), strict=True)))
        self.step_tally.add("attack_failures", sum(failure is not None for failure in example.failures))
        self.step_tally.add_to_mean("attack_snr_db", 20 * (row_norms(threat.center) / row_norms(example.delta)).log10())
        return signal, batch.texts

    def _training_losses(self, parts: list[tuple[Signal, list[Transcripts]]]) -> Tensor:
        if len(parts) == 1:
            with suppress(torch.OutOfMemoryError):
                return self._losses(*parts[0])
            announce_split()
        # Half of what the attack could hold leaves room for the weights' gradients.
        rows_at_once = max(1, min(len(texts) for _, texts in parts) // 2)
        loss = partial(recomputed_in_parts, self.pipeline.loss, rows_at_once)
        return torch.cat([self._losses(*part, loss) for part in parts], dim=1)

    def _losses(self, signal: Signal, texts: list[Transcripts], loss: Loss | None = None) -> Tensor:
        """(copies, utterances), per character."""
        losses = (loss or self.pipeline.loss)(signal, texts * (len(signal.lengths) // len(texts))).view(-1, len(texts))
        return losses / losses.new_tensor([max(1, sum(map(len, own))) for own in texts])

    def on_train_epoch_end(self) -> None:
        self.log_shared(self.epoch_tally.values | {"eps": self.eps_at(self.global_step)})

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        for readings in in_parts(self._readings, batch) if batch.ids else ():
            for kind, (said, heard, losses) in readings.items():
                self.errors[kind].update(self._as_spelled(said), self._as_spelled(heard))
                self.scores.add_to_mean(f"{kind}loss", losses)

    def _as_spelled(self, texts: list[Transcripts]) -> list[str]:
        """Numbers are compared as they were said. The English rule would do that too, but would hide misspellings."""
        rule = self.pipeline.text_rule
        return [" ".join(rule.words(spoken(text, rule.language))) for text in chain(*texts)]

    def _readings(self, batch: Batch) -> dict[str, tuple[list[Transcripts], list[Transcripts], Tensor]]:
        texts, clean = batch.texts, batch.waveforms
        readings = {_CLEAN: (texts, self.pipeline.transcribe(clean), self._losses(clean, texts))}
        if self.eps:
            example = self.validation_attack(self.pipeline, batch)
            signal = example.signal
            # An attack that could not run must not make these weights look like the best.
            outcomes = zip(self.pipeline.transcribe(signal), example.failures, strict=True)
            heard = [("",) if failure else own for own, failure in outcomes]
            readings[_ATTACKED] = texts, heard, self._losses(signal, texts)
        return readings

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self.validation_step(batch, batch_index)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, stage: str) -> None:
        scores = self.take_scores()
        for kind, errors in self.errors.items():
            rates = errors.compute()
            errors.reset()
            scores |= {f"{kind}wer": rates["wer"], f"{kind}cer": rates["cer"]}
        scores["score"] = fmean(scores[f"{kind}wer"] for kind in self.errors)
        self.log_shared({f"{stage}_{name}": value for name, value in scores.items()})

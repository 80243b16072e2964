"""Madry et al.'s min-max training: the attack raises the loss, then the weights lower it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, Self

import torch
from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mishear.attacks import PGD, Attack
from mishear.attacks.catalog import ATTACKS
from mishear.attacks.defaults import TRAINING
from mishear.attacks.example import AdversarialExample
from mishear.attacks.loop import AttackLoop
from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import Unbounded
from mishear.attacks.validation import validation_attack
from mishear.core.batch import Batch, Transcripts
from mishear.core.errors import InputError
from mishear.core.seeding import derive_seed
from mishear.core.settings import validated
from mishear.core.signals import Signal, row_norms
from mishear.core.text import spoken
from mishear.datamodules import SpeechDataModule
from mishear.datamodules.screening import TextCheck
from mishear.lightning_modules.callbacks.collapse import CollapseStop
from mishear.lightning_modules.loss_guard import check_loss
from mishear.lightning_modules.memory import Loss, announce_split, in_parts, recomputed_in_parts, rows_beside_gradients
from mishear.lightning_modules.training_module import TrainingModule
from mishear.lightning_modules.training_settings import LORA_LR, AdversaryConfig, OptimizerConfig
from mishear.models.catalog import as_recognizer, name_of
from mishear.models.ctc import CtcRecognizer
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.lightning_checkpoint import describe_parts
from mishear.models.modes import attention_for_any_length
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.models.trained_parts import Parts, choose_trained_parts
from mishear.scoring.metric import ErrorRates
from mishear.scoring.rule_choice import choose_rule
from mishear.scoring.text_rules import TextRule

CLEAN, ATTACKED = "", "attacked_"  # as they begin the names of scores
_VALIDATION_ATTACK = "mishear_validation_attack"  # in a checkpoint
Reading = tuple[list[Transcripts], list[Transcripts], Tensor]  # what was said, what was heard, and the losses


class AdversarialTraining(TrainingModule):
    """Trains a recogniser, in place, on adversarial examples whose budget rises from zero (Parenza et al.).

    Validation logs `val_wer` and `val_attacked_wer`, and their mean as `val_score`, which is the one to monitor.
    Batches are `mishear.Batch`es, as `SpeechDataModule` serves them.

    Args:
        recognizer: A recogniser, or anything that `--recognizer` takes.
        eps: The budget at the end of the ramp; 0 is ordinary training. If unset, the attack's own.
        attack: The inner attack: PGD, FGSM, APGD, Momentum, Adam or Noise. If unset, 3 steps of PGD.
        adversary: The ramp, the share of clean audio, and the attack of validation.
        optimizer: If unset, AdamW at a rate that suits the model.
        seed: Fixes the attack's random starts. If unset, the seed of `seed_everything`.
        freeze_batch_norm: Keep batch-norm statistics fixed, so that the attack and the weight update see the same
            function. If unset, they are fixed when a model that has trained before is attacked. With `lora`, always.
        lora: Train only adapters of this rank, on a Hugging Face model's linear layers.
        freeze: The parts that stay fixed, as they appear in the weights' names, such as decoder or encoder.layers.0.
    """

    model_path = "pipeline.recognizer"

    def __init__(
        self,
        recognizer: Recognizer | str | Mapping[str, Any],
        eps: float | None = None,
        attack: Attack | str | Mapping[str, Any] | None = None,
        adversary: AdversaryConfig | Mapping[str, Any] | None = None,
        optimizer: OptimizerConfig | Mapping[str, Any] | None = None,
        seed: int | None = None,
        freeze_batch_norm: bool | None = None,
        lora: int | None = None,
        freeze: Parts | None = None,
    ) -> None:
        model, seed = as_recognizer(recognizer), torch.initial_seed() if seed is None else seed
        language = model.alphabet.language if isinstance(model, CtcRecognizer) else model.language
        pipeline = Pipeline(model, text_rule=TextRule("basic", language))
        attack = _inner_attack(attack, pipeline, eps, seed)
        adversary = validated(AdversaryConfig, adversary or {})
        optimizer = validated(OptimizerConfig, optimizer or {})
        if lora:
            optimizer = replace(optimizer, lr=optimizer.lr or LORA_LR)
            freeze_batch_norm = True  # an adapter could not hold new statistics
        elif freeze_batch_norm is None:
            freeze_batch_norm = bool(attack.eps) and any(norm.num_batches_tracked for norm in _batch_norms(model))
        settings = {
            "eps": attack.eps,
            "adversary": asdict(adversary),
            "seed": seed,
            "freeze_batch_norm": freeze_batch_norm,
            "lora": lora,
            "freeze": freeze,
        }
        freeze = freeze if isinstance(freeze, str | None) else list(freeze)
        choose_trained_parts(model, lora, freeze, seed)
        name = attack.name if ATTACKS.get(attack.name) is type(attack) else type(attack).__name__
        super().__init__(model, optimizer, settings | {"attack": {"name": name} | asdict(attack)})
        if isinstance(model, Pretrained) and (lora or freeze) and not model.has_changed:
            self.trained_parts = describe_parts(model, lora, freeze)
        self.pipeline, self.eps, self.adversary, self.seed = pipeline, attack.eps or 0.0, adversary, seed
        self.text_checks = [TextCheck(model)]  # for the DataModule, which names each text that cannot be spelled
        if not isinstance(loop := attack.build(pipeline), AttackLoop):
            raise InputError("training takes one run of its attack; leave out restarts")
        self.inner_attack = replace(loop, keep_best=False)  # the last iterate saves a pass
        self.validation_attack = validation_attack(pipeline, attack.threat, self.eps, adversary.validation_steps, seed)
        self.clean_errors, self.attacked_errors = ErrorRates(), ErrorRates()
        self.errors = {CLEAN: self.clean_errors} | ({ATTACKED: self.attacked_errors} if self.eps else {})
        self.has_checked_loss = False
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in _batch_norms(self) if self.hparams["freeze_batch_norm"] else ():
            norm.eval()
        return self

    @property
    def recognizer(self) -> Recognizer:
        """The model that is trained."""
        return self.pipeline.recognizer

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[_VALIDATION_ATTACK] = self.validation_attack.description.attack

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A state that names no attack was validated under PGD, and only scores under PGD compare with its best."""
        super().on_load_checkpoint(checkpoint)
        if checkpoint.get(_VALIDATION_ATTACK, PGD.name) == PGD.name:
            own = self.validation_attack.description
            attack = PGD(threat=own.threat, eps=own.eps, steps=own.steps, seed=own.seed)
            self.validation_attack = attack.resolved([self.pipeline]).build(self.pipeline)

    def further_callbacks(self) -> list[Callback]:
        rise = self.adversary.collapse_rise
        return [CollapseStop(rise)] if rise is not None and self.eps else []

    def check_loss(self, data: SpeechDataModule, device: torch.device) -> None:
        """Raise InputError if the model's loss disagrees with its transcripts. Only the first call checks."""
        if not self.has_checked_loss:
            self.has_checked_loss = True
            check_loss(name_of(self.recognizer), self.pipeline, data.speech("validation"), device)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if isinstance(data := getattr(self.trainer, "datamodule", None), SpeechDataModule):
            self.check_loss(data, self.device)

    def schedules(self) -> dict[str, float]:
        return {"eps": self.eps_at(self.global_step)}

    def eps_at(self, step: int) -> float:
        """Return the budget of an optimiser step. Steps count from 1."""
        return self.inner_attack.threat.scaled(self.eps, self.adversary.eps_factor(step / self.total_steps))

    @attention_for_any_length()
    def backward(self, *args: Any, **kwargs: Any) -> None:
        """A pass that is computed again must use the same kernels."""
        super().backward(*args, **kwargs)

    @attention_for_any_length()
    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        step_seed = derive_seed(self.seed, self.current_epoch, batch_index)
        eps = self.eps_at(self.global_step + 1)
        parts = in_parts(partial(self._training_input, eps=eps, seed=step_seed), batch)
        losses = self._training_losses(parts)
        too_short = losses[0].isposinf()  # sped up until its text no longer fits
        attacked, clean = losses.masked_fill(too_short, 0.0)[[0, -1]]
        mixed = torch.lerp(attacked, clean, self.adversary.clean_share)

        self.step_tally.add("skipped_clips", float(too_short.sum()))
        self.tally_losses(losses, mixed[~too_short], eps)
        return mixed.mean()

    def tally_losses(self, losses: Tensor, mixed: Tensor, eps: float) -> None:
        """Count a step's losses: a row for the attacked clips and a row for the clean, where there are any."""
        self.step_tally.add_to_mean("train_loss", mixed)
        if eps:
            self.step_tally.add_to_mean("train_attacked_loss", losses[0])
        if len(losses) > 1 or not eps:
            self.step_tally.add_to_mean("train_clean_loss", losses[-1])

    def _training_input(self, batch: Batch, eps: float, seed: int) -> tuple[Signal, list[Transcripts]]:
        """The attacked batch, followed by its clean copy if that has a share of the loss."""
        if eps == 0:
            self.step_tally.add("attack_failures", 0)
            return batch.waveforms, batch.texts
        example = replace(self.inner_attack, eps=eps, seed=seed)(self.pipeline, batch)
        signal, threat = example.signal, example.threat
        if self.adversary.clean_share:
            signal = type(signal)(*map(torch.cat, zip(signal, threat.render(threat.zero()), strict=True)))
        self.tally_attack(example)
        return signal, batch.texts

    def tally_attack(self, example: AdversarialExample) -> None:
        """Count the inner attack's failures, and measure its loudness."""
        ratios = row_norms(example.threat.center) / row_norms(example.delta)
        self.step_tally.add("attack_failures", sum(failure is not None for failure in example.failures))
        self.step_tally.add_to_mean("attack_snr_db", 20 * ratios.log10())

    def _training_losses(self, parts: list[tuple[Signal, list[Transcripts]]]) -> Tensor:
        if len(parts) == 1:
            with suppress(torch.OutOfMemoryError):
                return self._losses(*parts[0])
            announce_split()
        rows_at_once = rows_beside_gradients(len(texts) for _, texts in parts)
        loss = partial(recomputed_in_parts, self.pipeline.loss, rows_at_once)
        return torch.cat([self._losses(*part, loss) for part in parts], dim=1)

    def _losses(self, signal: Signal, texts: list[Transcripts], loss: Loss | None = None) -> Tensor:
        """(copies, utterances), per character."""
        losses = (loss or self.pipeline.loss)(signal, texts * (len(signal.lengths) // len(texts))).view(-1, len(texts))
        return losses / losses.new_tensor([max(1, sum(map(len, own))) for own in texts])

    @attention_for_any_length()
    def validation_step(self, batch: Batch, batch_index: int) -> None:
        for readings in in_parts(self._readings, batch) if batch.ids else ():
            for kind, (said, heard, losses) in readings.items():
                self.errors[kind].update(self._as_spelled(said), self._as_spelled(heard))
                self.scores.add_to_mean(f"{kind}loss", losses)

    def _as_spelled(self, texts: list[Transcripts]) -> list[str]:
        """Numbers are compared as they were said. The English rule would do that too, but would hide misspellings."""
        rule = self.pipeline.text_rule
        return [" ".join(rule.words(spoken(text, rule.language))) for text in chain(*texts)]

    def _readings(self, batch: Batch) -> dict[str, Reading]:
        texts, clean = batch.texts, batch.waveforms
        readings = {CLEAN: (texts, self.pipeline.transcribe(clean), self._losses(clean, texts))}
        if self.eps:
            # By the basic rule, a model that writes 97 would have lost "ninety seven" before any attack.
            rule = choose_rule("auto", [], self.recognizer.writes_prose, self.pipeline.text_rule.language or "en")
            example = self.validation_attack(Pipeline(self.recognizer, text_rule=rule), batch)
            signal = example.signal
            # An attack that could not run must not make these weights look like the best.
            outcomes = zip(self.pipeline.transcribe(signal), example.failures, strict=True)
            heard = [("",) if failure else own for own, failure in outcomes]
            readings[ATTACKED] = texts, heard, self._losses(signal, texts)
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
        scores["score"] = self.score(scores)
        self.log_shared({f"{stage}_{name}": value for name, value in scores.items()})

    def score(self, scores: Mapping[str, float]) -> float:
        """Return the one figure by which weights are chosen, from those of a validation."""
        return fmean(scores[f"{kind}wer"] for kind in self.errors)


def _inner_attack(
    attack: Attack | str | Mapping[str, Any] | None, pipeline: Pipeline, eps: float | None, seed: int
) -> Attack:
    if isinstance(attack, Mapping):  # as a checkpoint holds it
        if attack["name"] not in ATTACKS:
            raise InputError(f"{attack['name']} is an attack of your own; give one to load_from_checkpoint, as attack")
        attack = ATTACKS[attack["name"]](**{key: attack[key] for key in attack if key != "name"})
    attack = AttackSettings(attack=attack).chosen_attack(TRAINING, seed)
    if not attack.can_train or attack.threat == Unbounded.name or attack.objective_for(pipeline).is_targeted:
        usable = ", ".join(name for name, kind in ATTACKS.items() if kind.can_train)
        raise InputError(f"training needs an untargeted attack with a budget: one of {usable}")
    return replace(attack, eps=attack.eps if eps is None else eps).resolved([pipeline], defaults=TRAINING)


def _batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]

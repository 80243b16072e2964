"""Min-max training without transcripts, after FARE (Schlarmann et al., 2024): the frozen original is the teacher."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mishear.attacks import PGD, Attack
from mishear.attacks.disagreement import Disagreement
from mishear.attacks.example import AdversarialExample
from mishear.attacks.loop import AttackLoop
from mishear.attacks.threats import Prefix
from mishear.core.batch import Batch, Transcripts
from mishear.core.errors import InputError
from mishear.core.seeding import derive_seed
from mishear.core.settings import validated
from mishear.core.signals import Signal, Waveforms, select_rows
from mishear.datamodules import SpeechDataModule, UnlabelledDataModule
from mishear.lightning_modules.adversarial_training import ATTACKED, CLEAN, AdversarialTraining, Reading
from mishear.lightning_modules.memory import announce_split, in_parts, row_groups, rows_beside_gradients
from mishear.lightning_modules.ranks import Ranks
from mishear.lightning_modules.training_settings import AdversaryConfig, ImitationConfig, OptimizerConfig
from mishear.models.catalog import as_recognizer, name_of
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.imitation import Outputs, check_teachable, quick_transcripts, student_outputs, teacher_outputs
from mishear.models.modes import attention_for_any_length
from mishear.models.recognizer import Recognizer
from mishear.models.trained_parts import Parts
from mishear.models.weights import checksum
from mishear.scoring.error_rates import word_count, words_lost

_FEWEST_PLACES = 8  # a window with fewer counts for less, so that no single token rules a step
# At 1, it costs nothing to grow surer than a sure teacher, and so the model would favour the data's own language.
_LANGUAGE_TEMPERATURE = 3.0
_TEACHER = "mishear_teacher_sha256"  # in a checkpoint


class _Lesson(NamedTuple):
    batch: Batch
    wanted: Outputs  # the teacher's
    inputs: list[Signal]  # the attacked audio, then the clean if that has a share of the loss


class UnlabelledTraining(AdversarialTraining):
    """Trains Whisper or a CTC model to give, on attacked speech, what it gave on clean speech before training.

    Validation scores against the original's transcripts. Beside the WERs it logs `val_words_lost` and
    `val_attacked_words_lost`, whose mean is `val_score`. Batches come from an `UnlabelledDataModule`.

    Args:
        imitation: The weights of the loss's terms. The other arguments are those of `AdversarialTraining`.
        freeze: If unset, Whisper's decoder stays fixed, and with it the way in which it writes each language.
    """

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
        imitation: ImitationConfig | Mapping[str, Any] | None = None,
    ) -> None:
        model = as_recognizer(recognizer)
        check_teachable(model, name_of(model))
        freeze = getattr(model, "usually_fixed", None) if freeze is None else freeze
        super().__init__(model, eps, attack, adversary, optimizer, seed, freeze_batch_norm, lora, freeze)
        if self.inner_attack.threat is Prefix:
            raise InputError("a prefix shifts the clip against what the teacher heard; use another --threat")
        self.imitation = validated(ImitationConfig, imitation or {})
        self.save_hyperparameters({"imitation": asdict(self.imitation)})
        self.text_checks = []
        self._transcripts: dict[str, str] = {}  # the teacher's, of validation clips
        shared = {id(weight): weight for weight in model.parameters() if not weight.requires_grad}
        # Not a submodule, so that no checkpoint holds it.
        vars(self)["teacher"] = copy.deepcopy(model, shared).requires_grad_(False).eval()
        self._teacher_checksum = checksum(self.teacher.state_dict())

    teacher: Recognizer

    def train(self, mode: bool = True) -> Self:
        """Unless dropout is asked for, the student drops nothing, as its teacher does. wav2vec2 would skip layers."""
        super().train(mode)
        if isinstance(self.recognizer, Pretrained) and not self.optimizer_settings.dropout:
            self.recognizer.eval()
        return self

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[_TEACHER] = self._teacher_checksum

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get(_TEACHER) != self._teacher_checksum:
            raise InputError("the checkpoint had another teacher; give the model that it started from as recognizer")
        super().on_load_checkpoint(checkpoint)

    def check_loss(self, data: SpeechDataModule, device: torch.device) -> None:
        """The recogniser's own loss is not used."""

    def setup(self, stage: str) -> None:
        """The loader's workers start before any later hook, and must have the texts."""
        super().setup(stage)
        trainer = self.trainer
        self.teacher.to(device := trainer.strategy.root_device)
        if stage == "fit" and isinstance(data := getattr(trainer, "datamodule", None), UnlabelledDataModule):
            own: dict[str, str] = {}
            with trainer.precision_plugin.forward_context():
                for batch in data.untranscribed():
                    own.update(zip(batch.ids, self._teacher_texts(batch.to(device)), strict=True))
            data.transcripts.update(chain(*(found.items() for found in Ranks.of(trainer).gathered(own))))

    @attention_for_any_length()
    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        eps, seed = self.eps_at(self.global_step + 1), derive_seed(self.seed, self.current_epoch, batch_index)
        lessons = in_parts(partial(self._lesson, eps=eps, seed=seed), batch)
        losses = self._lesson_losses(lessons)
        mixed = torch.lerp(losses[0], losses[-1], self.adversary.clean_share)
        self.tally_losses(losses, mixed, eps)
        return mixed.mean()

    def _lesson(self, batch: Batch, eps: float, seed: int) -> _Lesson:
        wanted, inputs = self._wanted(batch), list[Signal]()
        if eps:
            example = self._attacked(replace(self.inner_attack, eps=eps, seed=seed), batch, wanted)
            self.tally_attack(example)
            inputs.append(example.signal)
        if self.adversary.clean_share or not eps:
            inputs.append(batch.waveforms)
        return _Lesson(batch, wanted, inputs)

    def _lesson_losses(self, lessons: list[_Lesson]) -> Tensor:
        """(inputs, clips). If that does not fit, the backward pass runs each part again, one at a time."""
        if len(lessons) == 1:
            with suppress(torch.OutOfMemoryError):
                return torch.stack([self._mismatch(signal, lessons[0].wanted) for signal in lessons[0].inputs])
            announce_split()
        rows_at_once, losses = rows_beside_gradients(len(lesson.batch.ids) for lesson in lessons), []
        recomputed = partial(checkpoint, self._mismatch, use_reentrant=False)
        for batch, _, inputs in lessons:
            for rows in row_groups(len(batch.ids), rows_at_once):
                wanted = self._wanted(batch.select(rows))
                losses.append(torch.stack([recomputed(select_rows(signal, rows), wanted) for signal in inputs]))
        return torch.cat(losses, dim=1)

    def _wanted(self, batch: Batch) -> Outputs:
        return teacher_outputs(self.teacher, batch.waveforms, [text for (text,) in batch.texts])

    @attention_for_any_length()
    def validation_step(self, batch: Batch, batch_index: int) -> None:
        rule = self.pipeline.text_rule
        for readings in in_parts(self._readings, batch) if batch.ids else ():
            for kind, (said_texts, heard_texts, losses) in readings.items():
                said, heard = list(chain(*said_texts)), list(chain(*heard_texts))
                self.errors[kind].update(*([" ".join(rule.words(text)) for text in own] for own in (said, heard)))
                self.scores.add(f"{kind}words_lost", words_lost(said, heard, rule), word_count(said, rule))
                self.scores.add_to_mean(f"{kind}loss", losses)

    def _readings(self, batch: Batch) -> dict[str, Reading]:
        if not self._transcripts.keys() >= set(batch.ids):
            self._transcripts.update(zip(batch.ids, self._teacher_texts(batch), strict=True))
        said: list[Transcripts] = [(self._transcripts[name],) for name in batch.ids]
        wanted = self._wanted(batch := batch._replace(texts=said))

        def reading(signal: Signal, failures: Sequence[str | None]) -> Reading:
            # An attack that could not run must not make these weights look like the best.
            outcomes = zip(quick_transcripts(self.recognizer, signal), failures, strict=True)
            return said, [("" if failure else own,) for own, failure in outcomes], self._mismatch(signal, wanted)

        readings = {CLEAN: reading(batch.waveforms, [None] * len(said))}
        if self.eps:
            attack = self.validation_attack
            assert isinstance(attack, AttackLoop)
            # A resumed run that validates under PGD did so against the teacher's outputs.
            example = self._attacked(attack, batch, wanted) if attack.name == PGD.name else attack(self.pipeline, batch)
            readings[ATTACKED] = reading(example.signal, example.failures)
        return readings

    def score(self, scores: Mapping[str, float]) -> float:
        """One transcript that loops would decide a mean of WERs."""
        return fmean(scores.get(f"{kind}words_lost", 0.0) for kind in self.errors)

    @torch.no_grad()
    @attention_for_any_length()
    def _teacher_texts(self, batch: Batch) -> list[str]:
        def transcribe(part: Batch) -> list[str]:
            return quick_transcripts(self.teacher, Waveforms(part.audio, part.lengths))

        return list(chain(*in_parts(transcribe, batch))) if batch.ids else []

    def _attacked(self, attack: AttackLoop, batch: Batch, wanted: Outputs) -> AdversarialExample:
        # Several steps gain nothing from a random start, which the host would have to draw while a GPU waits.
        random_start = attack.random_start and attack.steps == 1
        return replace(attack, objective=Disagreement(wanted), random_start=random_start)(self.pipeline, batch)

    def _mismatch(self, signal: Signal, wanted: Outputs) -> Tensor:
        """Each clip's loss."""
        found, clips = student_outputs(self.recognizer, signal, wanted), len(signal.lengths)
        divergences = _divergences(found.log_probs, wanted.log_probs)
        places = wanted.summed(torch.ones_like(divergences), clips)
        losses = wanted.summed(divergences, clips) / places.clamp_min(_FEWEST_PLACES)
        if found.languages is not None and wanted.languages is not None:
            softened = ((own / _LANGUAGE_TEMPERATURE).log_softmax(dim=1) for own in (found.languages, wanted.languages))
            losses = losses + self.imitation.language * _LANGUAGE_TEMPERATURE**2 * _divergences(*softened)
        if found.features is not None and wanted.features is not None and wanted.is_own is not None:
            errors = (found.features - wanted.features).square().mean(dim=2) / wanted.features.var(dim=(1, 2))[:, None]
            # A short clip's own frames would be lost among those of its padding.
            own = (errors * wanted.is_own).sum(dim=1) / wanted.is_own.sum(dim=1)
            losses = losses + self.imitation.features * (own + errors.mean(dim=1)) / 2
        return losses


def _divergences(log_probs: Tensor, wanted: Tensor) -> Tensor:
    """Kullback and Leibler's, for each row."""
    return (wanted.exp() * (wanted - log_probs)).sum(dim=1)

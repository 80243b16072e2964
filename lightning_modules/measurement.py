"""What a listener's copy of the audio really does. No attack is trusted: all is measured on WAV data, as read back."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mishear.attacks.example import AdversarialExample, Description
from mishear.attacks.threats.prefix import with_room
from mishear.core.audio import as_16_bit, decode_wav, encode_wav, without_offset
from mishear.core.batch import Batch
from mishear.core.files import safe_name
from mishear.core.signals import Waveforms
from mishear.core.transcript import Transcript
from mishear.defenses.transform import Transform
from mishear.models.modes import frozen, full_precision
from mishear.models.pipeline import Pipeline
from mishear.run_files.rows import Result, system_name
from mishear.run_files.saved_audio import SavedAudio
from mishear.scoring.distortion import peak_db, snr_db
from mishear.scoring.masking import Masking


class System(NamedTuple):
    recognizer: str
    separator: str | None
    pipeline: Pipeline
    decoder: str | None = None

    @property
    def name(self) -> str:
        return system_name(self.recognizer, self.separator)

    def place(self, description: Description) -> str:
        """The folder of one condition's files."""
        origin = "" if description.made_against is None else f"/from-{safe_name(description.made_against)}"
        budget = (
            "unbounded" if math.isinf(description.eps) else f"eps-{description.eps}" if description.eps else "clean"
        )
        return f"{safe_name(self.name)}{origin}/{budget}"


def delivered(audio: Waveforms) -> Waveforms:
    return Waveforms.from_clips([decode_wav(encode_wav(clip)).to(clip.device) for clip in audio.clips()])


class Measurement:
    """Of one batch, whose clean audio was already delivered."""

    def __init__(self, system: System, batch: Batch, audio: SavedAudio, has_true_sources: bool = True) -> None:
        self.system, self.pipeline = system, system.pipeline
        self.batch = batch
        self.audio = audio
        self.has_true_sources = has_true_sources
        self._maskings: dict[tuple[int, int], Masking] = {}  # by row and length, for all budgets

    def in_brief(self, description: Description, example: AdversarialExample) -> list[Result]:
        """The texts alone, keeping no audio."""
        with self._exactly():
            return list(self._rows(description, example, delivered(example.audio)))

    def in_full(
        self, description: Description, example: AdversarialExample, channels: Sequence[Transform]
    ) -> list[Result]:
        batch, signal = self.batch, example.signal
        with self._exactly():
            attacked = delivered(example.audio) if description.eps else batch.waveforms
            from_features = None if isinstance(signal, Waveforms) else self.pipeline.transcribe(signal)
            survival = {str(channel): self._heard(channel(attacked)) for channel in channels}
            results = list(self._rows(description, example, attacked))
            room = self._room(attacked)
            kept = self.audio.wanted(results)
            clips = zip(with_room(batch, room).waveforms.clips(), attacked.clips(), strict=True)
            return [
                replace(
                    result,
                    feature_hypotheses=None if from_features is None else list(from_features[row]),
                    survival={name: heard[row] for name, heard in survival.items()} or None,
                    losses=None if example.losses is None else [_short(loss) for loss in example.losses[row]],
                    **self._masking(row, before, after - before),
                    **(self._saved(result.id, before, after, description, room) if result.id in kept else {}),
                    **self.further(row, before, after, description, result.id in kept),
                )
                for row, (result, (before, after)) in enumerate(zip(results, clips, strict=True))
            ]

    def _room(self, attacked: Waveforms) -> int:
        """The samples of a prefix. It is measured against silence in its place."""
        return int(attacked.lengths[0] - self.batch.lengths[0])

    def _saved(self, name: str, clean: Tensor, attacked: Tensor, description: Description, room: int) -> dict[str, Any]:
        path = self.audio.save(name, clean, "clean/after-silence" if room else "clean")
        return {
            "clean_audio": path,
            "audio": self.audio.save(name, attacked, self.system.place(description)) if description.eps else path,
        }

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        device = self.batch.audio.device
        with torch.no_grad(), frozen(self.pipeline, device), full_precision(device):
            yield

    def _heard(self, audio: Waveforms) -> list[list[str]]:
        rounded = audio._replace(samples=as_16_bit(audio.samples))
        return list(map(list, self.pipeline.transcribe(rounded, self.batch.sources)))

    def _rows(self, description: Description, example: AdversarialExample, attacked: Waveforms) -> Iterator[Result]:
        batch, heard, room = self.batch, self._heard(attacked), (self._room(attacked), 0)
        for row, (before, after) in enumerate(zip(batch.waveforms.clips(), attacked.clips(), strict=True)):
            # The offset goes first, or the step from the silence up to it would count as signal.
            speech, change = functional.pad(without_offset(before), room), after - functional.pad(before, room)
            peak_change = float(change.abs().max())
            decoded = [text for text in heard[row] if isinstance(text, Transcript)]
            targets = None if example.targets is None else list(example.targets[row])
            yield Result(
                id=batch.ids[row],
                recognizer=self.system.recognizer,
                separator=self.system.separator,
                decoder=self.system.decoder,
                defenses=list(map(str, self.pipeline.defenses)) or None,
                **asdict(description),
                normalizer=self.pipeline.text_rule.name,
                language=self.pipeline.text_rule.language,
                references=list(batch.texts[row]),
                hypotheses=heard[row],
                reached_cap=[text.reached_cap for text in decoded] or None,
                heard_languages=[text.language for text in decoded] or None,
                target=None if targets is None else " | ".join(targets if len(set(targets)) > 1 else targets[:1]),
                targets=targets,
                snr_db=snr_db(speech, speech + change),
                peak_db=peak_db(speech, speech + change),
                peak_change=peak_change,
                lost_in_rounding=peak_change == 0 and bool(example.delta[row].any()),
                failure=example.failures[row],
                gradient_fault=None if example.gradient_faults is None else example.gradient_faults[row],
            )

    def _masking(self, row: int, clean: Tensor, change: Tensor) -> dict[str, Any]:
        if not change.any() or not clean.any():
            return {}
        if (key := (row, len(clean))) not in self._maskings:
            self._maskings[key] = Masking(clean)
        masking = self._maskings[key]
        return {"mask_excess": float(masking.excess(change)), "above_mask": masking.share_above(change)}

    def further(self, row: int, clean: Tensor, attacked: Tensor, attack: Description, keeps: bool) -> dict[str, Any]:
        """Return more values for one row, where a subclass measures more. With `keeps`, its audio is saved."""
        return {}


def _short(loss: float) -> float | None:
    return float(f"{loss:.4g}") if math.isfinite(loss) else None

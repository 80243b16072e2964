"""Attacking a pipeline at each budget, and recording what a listener's copy of the audio really does."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from mishear.attacks.loop import AdversarialExample, Attack
from mishear.attacks.replay import Replay
from mishear.attacks.threats import Unbounded
from mishear.core.audio import decode_wav, encode_wav
from mishear.core.batch import Batch
from mishear.core.files import safe_name
from mishear.core.signals import Waveforms
from mishear.models.modes import frozen, full_precision
from mishear.models.pipeline import Pipeline
from mishear.scoring.distortion import snr_db
from mishear.scoring.records import Result, append_results, system_name
from mishear.scoring.separation import separation_scores


class RobustnessEvaluation(LightningModule):
    """Hosts the attacks on one recogniser, or on one separation chain.

    It appends to `results.jsonl` in `folder`, and keeps the audio of the utterances in `saved_ids`.
    It trusts no attack: text and distortion are measured in float32 on 16-bit WAV data, as read back.
    """

    def __init__(
        self,
        recognizer: str,
        pipeline: Pipeline,
        attacks: Sequence[Attack | Replay],
        folder: Path,
        saved_ids: Collection[str] = (),
        separator: str | None = None,
    ) -> None:
        super().__init__()
        self.recognizer_name, self.separator_name = recognizer, separator
        self.pipeline = pipeline
        self.attacks = attacks
        self.folder = folder
        self.saved_ids = set(saved_ids)

    def test_step(self, batch: Batch, batch_index: int) -> dict[str, list[Result]]:
        batch = batch._replace(audio=self._deliver(batch.waveforms, batch.ids, "clean").samples)
        finished: list[Result] = []
        for attack in self.attacks:
            started = time.perf_counter()
            example = self._attempt(attack, batch)
            seconds = (time.perf_counter() - started) / len(batch.ids)
            with torch.no_grad(), frozen(self.pipeline, self.device), full_precision(self.device):
                results = list(self._results(attack, batch, example, seconds))
            append_results(self.folder, results)
            finished += results
        return {"results": finished}

    def _attempt(self, attack: Attack | Replay, batch: Batch) -> AdversarialExample:
        try:
            return attack(self.pipeline, batch)
        except torch.OutOfMemoryError:
            if len(batch.ids) > 1:
                raise  # smaller batches would do
        unchanged = Unbounded(self.pipeline, batch.waveforms, 0.0)
        return AdversarialExample(unchanged, unchanged.zero(), ["out of device memory"])

    def _results(
        self, attack: Attack | Replay, batch: Batch, example: AdversarialExample, seconds: float
    ) -> Iterator[Result]:
        told, signal = attack.description, example.signal
        system = safe_name(system_name(self.recognizer_name, self.separator_name))
        origin = "" if told.made_against is None else f"/from-{safe_name(told.made_against)}"
        budget = "unbounded" if math.isinf(told.eps) else f"eps-{told.eps}" if told.eps else "clean"
        place = f"{system}{origin}/{budget}"
        delivered = self._deliver(example.audio, batch.ids, place) if told.eps else batch.waveforms
        from_audio = self.pipeline.transcribe(delivered, batch.sources)
        from_features = None if isinstance(signal, Waveforms) else self.pipeline.transcribe(signal)

        for row, (before, after) in enumerate(zip(batch.waveforms.clips(), delivered.clips(), strict=True)):
            name, peak_change = batch.ids[row], float((after - before).abs().max())
            targets = None if example.targets is None else list(example.targets[row])
            chain: dict[str, Any] = {}
            if self.pipeline.separator is not None and batch.sources is not None:
                chain = self._separation(name, batch.sources[row, :, : len(before)], before, after, place)
                chain["separator_rate"] = self.pipeline.separator.sample_rate
                chain["seconds"] = round(seconds, 2) if example.losses else None
            yield Result(
                id=name,
                recognizer=self.recognizer_name,
                separator=self.separator_name,
                **asdict(told),
                references=list(batch.texts[row]),
                hypotheses=list(from_audio[row]),
                target=None if targets is None else " | ".join(targets if len(set(targets)) > 1 else targets[:1]),
                targets=targets,
                feature_hypotheses=None if from_features is None else list(from_features[row]),
                snr_db=snr_db(before, after),
                peak_change=peak_change,
                lost_in_rounding=peak_change == 0 and bool(example.delta[row].any()),
                failure=example.failures[row],
                audio=self._path(name, place if told.eps else "clean"),
                clean_audio=self._path(name, "clean"),
                losses=None if example.losses is None else [_short(loss) for loss in example.losses[row]],
                **chain,
            )

    def _separation(self, name: str, sources: Tensor, clean: Tensor, attacked: Tensor, place: str) -> dict[str, Any]:
        both = Waveforms.from_clips([clean, attacked])
        (before, _), (after, order) = self.pipeline.separate(both, sources.expand(2, -1, -1))
        return separation_scores(sources, clean, attacked - clean, before, after)._asdict() | {
            "outputs": [index + 1 for index in order.tolist()],
            "stream_audio": self._save_streams(name, after, f"{place}/streams"),
            "source_audio": self._save_streams(name, sources, "clean/sources"),
        }

    def _deliver(self, audio: Waveforms, ids: list[str], place: str) -> Waveforms:
        files = [self._save(clip, self._path(name, place)) for name, clip in zip(ids, audio.clips(), strict=True)]
        return Waveforms.from_clips([decode_wav(data).to(self.device) for data in files])

    def _save_streams(self, name: str, streams: Tensor, place: str) -> list[str] | None:
        if name not in self.saved_ids:
            return None
        paths = [self._path(name, place, f"_s{number}") for number in range(1, len(streams) + 1)]
        for stream, path in zip(streams, paths, strict=True):
            self._save(stream, path)
        return list(filter(None, paths))

    def _save(self, clip: Tensor, path: str | None) -> bytes:
        data = encode_wav(clip)
        if path is not None:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_bytes(data)
        return data

    def _path(self, name: str, place: str, suffix: str = "") -> str | None:
        return f"audio/{place}/{safe_name(name)}{suffix}.wav" if name in self.saved_ids else None


def _short(loss: float) -> float | None:
    return float(f"{loss:.4g}") if math.isfinite(loss) else None

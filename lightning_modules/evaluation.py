"""Attacking a pipeline at each budget, and recording what a listener's copy of the audio really does."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pytorch_lightning import LightningModule
from torch import Tensor

from mishear.attacks.loop import Attack
from mishear.core.audio import decode_wav, encode_wav
from mishear.core.batch import Batch
from mishear.core.files import safe_name
from mishear.core.signals import Waveforms
from mishear.models.pipeline import Pipeline
from mishear.scoring.distortion import snr_db
from mishear.scoring.records import Result, append_results


class RobustnessEvaluation(LightningModule):
    """Appends to `results.jsonl` in `folder`, and keeps the audio of the utterances in `saved_ids`.

    It trusts no attack: text and distortion are measured on 16-bit WAV data, as read back.
    """

    def __init__(
        self, name: str, pipeline: Pipeline, attacks: Sequence[Attack], folder: Path, saved_ids: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.name = name
        self.pipeline = pipeline
        self.attacks = attacks
        self.folder = folder
        self.saved_ids = set(saved_ids)

    def test_step(self, batch: Batch, batch_index: int) -> None:
        clean, clean_paths = self._deliver(batch.waveforms, batch.ids, "clean")
        batch = batch._replace(audio=clean.samples)
        for attack in self.attacks:
            append_results(self.folder, self._results(attack, batch, clean_paths))

    def _results(self, attack: Attack, batch: Batch, clean_paths: list[str | None]) -> Iterator[Result]:
        example = attack(self.pipeline, batch)
        signal = example.signal
        from_features = None if isinstance(signal, Waveforms) else self.pipeline.transcribe(signal)
        if attack.eps == 0:
            delivered, paths = batch.waveforms, clean_paths
        else:
            delivered, paths = self._deliver(example.audio, batch.ids, f"{safe_name(self.name)}/eps-{attack.eps}")
        from_audio = self.pipeline.transcribe(delivered)

        for row, (before, after) in enumerate(zip(batch.waveforms.clips(), delivered.clips(), strict=True)):
            peak_change = float((after - before).abs().max())
            yield Result(
                id=batch.ids[row],
                recognizer=self.name,
                attack=attack.name,
                threat=attack.threat.name,
                eps=attack.eps,
                steps=attack.steps,
                step_size=attack.rule.step_size,
                seed=attack.seed,
                target=attack.objective.target,
                references=list(batch.texts[row]),
                hypotheses=list(from_audio[row]),
                feature_hypotheses=None if from_features is None else list(from_features[row]),
                snr_db=snr_db(before, after),
                peak_change=peak_change,
                lost_in_rounding=peak_change == 0 and bool(example.delta[row].any()),
                failure=example.failures[row],
                audio=paths[row],
                clean_audio=clean_paths[row],
            )

    def _deliver(self, audio: Waveforms, ids: list[str], subfolder: str) -> tuple[Waveforms, list[str | None]]:
        clips: list[Tensor] = []
        paths: list[str | None] = []
        for name, clip in zip(ids, audio.clips(), strict=True):
            data, path = encode_wav(clip), None
            if name in self.saved_ids:
                path = f"audio/{subfolder}/{safe_name(name)}.wav"
                (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / path).write_bytes(data)
            clips.append(decode_wav(data).to(clip.device))
            paths.append(path)
        return Waveforms.from_clips(clips), paths

"""Trinh's attack: one change to a mixture, followed through a separator and a recogniser."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from mishear.attacks import Attack
from mishear.attacks.example import Description
from mishear.core.signals import Waveforms
from mishear.lightning_modules.measurement import Measurement
from mishear.lightning_modules.robustness_evaluation import RobustnessEvaluation
from mishear.models.catalog import as_separator, name_of
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.models.separator import Separator
from mishear.run_files.rows import Result
from mishear.scoring.separation import separation_scores

log = logging.getLogger(__name__)


class ChainMeasurement(Measurement):
    """Adds what the change does to the separator's streams."""

    def further(self, row: int, clean: Tensor, attacked: Tensor, attack: Description, keeps: bool) -> dict[str, Any]:
        assert self.pipeline.separator is not None
        if self.batch.sources is None:
            return {}
        name, sources = self.batch.ids[row], self.batch.sources[row, :, : len(clean)]
        both = Waveforms.from_clips([clean, attacked])
        (before, _), (after, order) = self.pipeline.separate(both, sources.expand(2, -1, -1))
        scores = separation_scores(sources, clean, attacked - clean, before, after)
        values = scores._asdict() if self.has_true_sources else {}
        if keeps:
            self.audio.save_streams(name, before, f"{self.system.place(replace(attack, eps=0))}/streams")
            values["stream_audio"] = self.audio.save_streams(name, after, f"{self.system.place(attack)}/streams")
            values["source_audio"] = self.audio.save_streams(name, sources, "clean/sources")
        outputs = [index + 1 for index in order.tolist()]
        return values | {"separator_rate": self.pipeline.separator.sample_rate, "outputs": outputs}


class SeparationChainAttack(RobustnessEvaluation):
    """Attacks a separator and the recogniser behind it, in `Trainer.test` on a `MixtureDataModule`.

    By default it is the attack of Trinh's thesis, which makes every stream say one speaker's words. Its rows also have
    the SI-SDR of the streams, and the thesis's DS and DSA.

    Args:
        separator: A separator, or anything that `--separator` takes.
        recognizer: A recogniser, or anything that `--recognizer` takes.
        attack: Any attack. If unset, `Adam()`.
        eps: As in `RobustnessEvaluation`.
        save_audio: As in `RobustnessEvaluation`, with the streams too.
    """

    measurement = ChainMeasurement

    def __init__(
        self,
        separator: Separator | str,
        recognizer: Recognizer | str,
        attack: Attack | None = None,
        eps: float | Sequence[float] | None = None,
        save_audio: bool = False,
    ) -> None:
        super().__init__(recognizer, attack, eps, save_audio)
        separator = as_separator(separator)
        self.pipeline = Pipeline(self.pipeline.recognizer, separator)
        self.system = self.system._replace(separator=name_of(separator), pipeline=self.pipeline)

    def finished(self, result: Result, seconds: float) -> Result:
        """A mixture takes minutes, so each one gets its time and its own lines."""
        if result.losses or result.failure:
            distortion = "no change" if result.snr_db is None else f"DI {result.snr_db:.1f} dB"
            verdict = "done" if not result.targets else "target hit" if result.says_target else "missed"
            heard = "".join(f"\n  heard: {text}" for text in result.hypotheses)
            steps = len(result.losses or ())
            log.info("%s: %s, %d steps, %s%s", result.id, result.failure or verdict, steps, distortion, heard)
        return replace(result, seconds=round(seconds, 2) if result.losses else None)

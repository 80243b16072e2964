"""A view into the attack on one recording: what the model hears now, and the best audio so far."""

import logging
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor

from mishear.attacks.threats import Threat
from mishear.core.audio import as_16_bit
from mishear.core.batch import Transcripts
from mishear.core.signals import Waveforms
from mishear.models.pipeline import Pipeline
from mishear.scoring.distortion import snr_db
from mishear.scoring.error_rates import character_errors
from mishear.scoring.harm import harm

_SECONDS_BETWEEN_LOOKS = 10.0
_WORK_FOR_A_LOOK = 20  # seconds of attack for each second of decoding, at least
_LONGEST_SHOWN = 100  # characters

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """The best perturbation that one run of the loop has so far."""

    eps: float
    threat: Threat
    delta: Tensor
    targets: Transcripts | None


class Heard(NamedTuple):
    """A candidate's 16-bit audio, and what the model makes of it."""

    rank: tuple[float, ...]  # higher is better for the attacker
    audio: Tensor
    description: str


class Watcher:
    """Decodes an attack's candidates now and then, which changes nothing in the attack.

    Args:
        pipeline: What is attacked.
        said: The recording's text, for each speaker.
        budgets: Those that were asked for. A control attack may have a far larger one.
    """

    current: ContextVar["Watcher | None"] = ContextVar("watcher", default=None)

    def __init__(self, pipeline: Pipeline, said: Transcripts, budgets: Collection[float]) -> None:
        self.pipeline, self.said, self.budgets = pipeline.redrawn("watcher"), said, budgets
        self._unheard: dict[object, Candidate] = {}
        self._best: Heard | None = None
        self._eps: float | None = None
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Meanwhile, every run of the loop tells this watcher of its steps."""
        token = self.current.set(self)
        try:
            yield
        finally:
            self.current.reset(token)

    def see(self, run: object, candidate: Candidate) -> None:
        """Note a run's newest candidate, and say how the attack stands if that is due."""
        if candidate.eps not in self.budgets:
            return
        if candidate.eps != self._eps:
            self._eps, self._unheard, self._best = candidate.eps, {}, None
        self._unheard[run] = candidate
        if (started := time.monotonic()) >= self._next_look and log.isEnabledFor(logging.INFO):
            shown, best = self._best, self.best()
            if best is not None and best is not shown:
                log.info("So far: %s.", best.description)
            now = time.monotonic()
            self._next_look = now + max(_SECONDS_BETWEEN_LOOKS, _WORK_FOR_A_LOOK * (now - started))

    def best(self) -> Heard | None:
        """Return the best audio at the budget that is under way, or None if nothing has been changed yet."""
        heard = filter(None, [self._best, *map(self._heard, self._unheard.values())])
        self._best, self._unheard = max(heard, key=lambda own: own.rank, default=None), {}
        return self._best

    def _heard(self, candidate: Candidate) -> Heard | None:
        threat, rule = candidate.threat, self.pipeline.text_rule
        audio = as_16_bit(threat.to_audio(threat.deliverable(candidate.delta)).samples[0])
        if (audio == threat.clean.samples[0]).all():
            return None
        # A trainer that is stopped moves the model to the CPU.
        (texts,) = self.pipeline.to(audio.device).transcribe(Waveforms.from_clips([audio]))
        snr = snr_db(threat.clean.samples[0], audio)
        shown = " | ".join(f'"{text[:_LONGEST_SHOWN]}{"..." * (len(text) > _LONGEST_SHOWN)}"' for text in texts)
        targets = candidate.targets
        damage = harm(self.said, texts, rule) if targets is None else -character_errors(targets, texts, rule)
        rank = targets is not None, damage, -math.inf if snr is None else snr
        return Heard(rank, audio.cpu(), shown if snr is None else f"{shown} at an SNR of {snr:.1f} dB")

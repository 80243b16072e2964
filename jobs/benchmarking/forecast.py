"""How long evaluations will take, from a few steps and one decoding on this device."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from pytorch_lightning import Trainer

from mishear.attacks import PGD, Universal
from mishear.attacks.ensemble import WorstOf
from mishear.attacks.example import Attacker
from mishear.attacks.loop import AttackLoop
from mishear.attacks.universal import PatternAttack
from mishear.core.decoding import AudioInputError
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules import LoaderConfig, SpeechDataModule
from mishear.datamodules.batching import Shard, scoring_batches
from mishear.datamodules.speech_set import SpeechSet
from mishear.jobs.evaluation import EvaluateSettings
from mishear.jobs.scoring_run import loader_for
from mishear.lightning_modules.measurement import System
from mishear.lightning_modules.plan import Plan
from mishear.models import Pipeline
from mishear.models.modes import frozen
from mishear.reports.labels import short_labels
from mishear.reports.wording import listed
from mishear.run_files.ledger import Ledger

_STEPS_TIMED = 10  # Whisper takes one exact pass in so many
_DECODINGS = 8  # about as many as an attack and its scoring take together
_SEARCH_STEP = 0.4  # of a step, for one without a backward pass

log = logging.getLogger(__name__)


class Work(NamedTuple):
    """Steps of an attack and decodings. As a pace, the seconds that one of each takes on the whole data."""

    steps: float
    decodings: float

    def seconds(self, pace: "Work") -> float:
        return self.steps * pace.steps + self.decodings * pace.decodings


def announce_time(
    parts: Sequence[EvaluateSettings], systems: Sequence[System], data: SpeechDataModule, trainer: Trainer
) -> None:
    """Say how long it will take to finish these evaluations of the `systems` on `data`."""
    speech, times = data.speech(data.test_split), []
    for system in systems:
        work = [own for part in parts for own in _work_left(part, system, speech)]
        try:
            pace = _pace_of(system.pipeline, data, parts[0].loader, trainer) if any(map(any, work)) else Work(0, 0)
        except AudioInputError:  # the evaluation names the file, or goes on without it
            return
        times.append(sum(own.seconds(pace) for own in work))
    if total := sum(times):
        labels = short_labels([system.name for system in systems])
        each = listed([f"{_in_words(seconds)} for {label}" for label, seconds in zip(labels, times, strict=True)])
        shares = f": {each}" * (len(systems) > 1)
        log.info("Expect about %s%s. Attacks that succeed early take less.", _in_words(total), shares)


def _work_left(part: EvaluateSettings, system: System, speech: SpeechSet) -> list[Work]:
    sweep = part.sweep([system.pipeline])
    if isinstance(sweep.attack, Universal):
        sweep = replace(sweep, attack=replace(sweep.attack, fitting=()))
    plan, utterances = sweep.plan(system.pipeline, speech, part.checks), min(part.limit or len(speech), len(speech))
    plan = replace(plan, damages=part.damages())
    left = max(0, utterances - len(Ledger(part.folder, system.name).results) / len(plan.attacks)) / len(speech)
    return [Work(left * steps, left * decodings) for steps, decodings in _work_in(plan, len(speech))]


def _work_in(plan: Plan, utterances: int) -> Iterator[Work]:
    """How often each attack takes the whole data through the model, if none ends early."""
    checked = len(plan.checked_ids) / utterances
    controls = [(control, checked) for roles in plan.controls.values() for control in roles.values()]
    for attack, share in [*((attack, 1.0) for attack in plan.attacks), *controls]:
        description = attack.description
        if not description.eps:
            yield Work(0, 1 + len(plan.channels) + len(plan.damages))
        elif isinstance(attack, PatternAttack):
            yield Work(description.steps / utterances, 1)
        else:
            steps = _most_steps(attack) * (1 if description.takes_gradient else _SEARCH_STEP)
            yield Work(share * steps, share * _DECODINGS)


def _most_steps(attack: Attacker) -> int:
    """Some stages of `auto` come on top of its steps."""
    if isinstance(attack, WorstOf):
        return sum(_most_steps(stage.attack) for stage in attack.stages)
    warm_up = attack.warm_up if isinstance(attack, AttackLoop) else None
    return attack.description.steps + (_most_steps(warm_up) if warm_up else 0)


def _pace_of(pipeline: Pipeline, data: SpeechDataModule, loader: LoaderConfig, trainer: Trainer) -> Work:
    """Time the middle one of the loader's batches, and return what the whole data would take on all processes."""
    speech, device = data.speech(data.test_split), trainer.strategy.root_device
    keys = scoring_batches(speech.seconds, loader_for(pipeline, loader, device), Shard(0, trainer.world_size))
    batch = speech[keys[len(keys) // 2]].to(device)
    attack = PGD(threat="snr", steps=_STEPS_TIMED, seed=0).resolved([pipeline]).build(pipeline.to(device))
    with torch.no_grad(), frozen(pipeline, device):
        pipeline.transcribe(batch.waveforms)  # the first pass prepares kernels
        decoding = _timed(lambda: pipeline.transcribe(batch.waveforms))
    with trainer.precision_plugin.forward_context():
        step = _timed(lambda: attack(pipeline, batch)) / _STEPS_TIMED
    pipeline.cpu()
    scale = sum(speech.seconds[index] for key in keys for index in key.indices) * SAMPLE_RATE / int(batch.lengths.sum())
    return Work(scale * step, scale * decoding)


def _in_words(seconds: float) -> str:
    """Return a rough duration, such as "40 minutes" or "2.5 hours"."""
    minutes = math.ceil(seconds / 60)
    return f"{minutes} minute{'s' * (minutes != 1)}" if minutes < 100 else f"{minutes / 60:.1f} hours"


def _timed(work: Callable[[], object]) -> float:
    """Both kinds of work end by reading their result, which waits for a GPU."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started

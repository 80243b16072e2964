"""One PGD step on DeepSpeech2, at two sizes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from lightning_fabric.utilities import move_data_to_device

from mishear.attacks.pgd import PGD, pgd_step_size
from mishear.attacks.rules.ascent import SteepestAscent
from mishear.benchmarks.art_way import art_pgd
from mishear.benchmarks.limit import limit, step_flops
from mishear.benchmarks.papers_way import PlainDeepSpeech2, RivalAttack, papers_pgd
from mishear.benchmarks.race import Contender, Setting, fastest, print_table, race
from mishear.core.batch import Batch
from mishear.core.signals import SAMPLE_RATE, Signal
from mishear.datamodules.batching import BatchKey, LoaderConfig, scoring_batches
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.speech import SpeechDataModule, SpeechSet
from mishear.jobs.scoring_run import loader_for
from mishear.models.catalog import load_recognizer
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.modes import frozen
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.scoring.metric import ErrorRates

EPS = 0.1
Attacked = list[tuple[Batch, Signal]]


def small(setting: Setting) -> None:
    model = load_recognizer("ds2-an4")
    assert isinstance(model, DeepSpeech2)
    compare("`ds2-an4`", model, an4_test(setting, 64), 5, (1, 2, 4, 16, 64), setting)


def full_size(setting: Setting) -> None:
    clips, steps, sizes = (32, 1, (4, 8, 16)) if setting.device.type == "cpu" else (128, 5, (32, 64, 128))
    torch.manual_seed(0)
    model, name = DeepSpeech2(Architecture()), "full-size DeepSpeech2 with random weights"
    compare(name, model, an4_test(setting, clips), steps, sizes, setting)


def an4_test(setting: Setting, clips: int) -> SpeechSet:
    return SpeechDataModule(open_corpus(str(setting.data / "an4")), limit=clips).speech("test")


def compare(
    name: str, model: DeepSpeech2, speech: SpeechSet, steps: int, sizes: Sequence[int], setting: Setting
) -> list[Contender]:
    """mishear keeps its default batches, and each rival gets the best of `sizes`."""
    pipeline, plain = Pipeline(model).to(setting.device), PlainDeepSpeech2(model).to(setting.device)
    judge = partial(_reached, pipeline)

    def load(keys: Sequence[BatchKey]) -> list[Batch]:
        return move_data_to_device([speech[key] for key in keys], setting.device)

    def rival(label: str, attack: RivalAttack, network: Recognizer) -> Contender:
        order = sorted(range(len(speech)), key=speech.seconds.__getitem__, reverse=True)
        batches = {n: load([BatchKey(order[i : i + n], 0) for i in range(0, len(order), n)]) for n in sizes}
        size = fastest(sizes, lambda n: _attack_all(attack, network, batches[n], 1, setting), setting.device)
        work = partial(_attack_all, attack, network, batches[size], steps, setting)
        return Contender(f"{label}, batch {size}", work, judge, 1 / steps)

    own_batches = load(scoring_batches(speech.seconds, loader_for(pipeline, LoaderConfig(), setting.device)))
    clean = judge([(batch, batch.waveforms) for batch in own_batches])
    frames = sum(model.frame_count(round(seconds * SAMPLE_RATE)) for seconds in speech.seconds)
    contenders = [
        Contender("mishear", mishear_pgd(pipeline, own_batches, steps, setting), judge, 1 / steps),
        rival("The papers' way", papers_pgd, plain),
        rival("ART", art_pgd, plain),
        rival("ART on mishear's network", art_pgd, model),
        limit(step_flops(model, frames), setting),
    ]
    race(contenders, setting.rounds, setting.device)
    amount = f"{len(speech)} clips ({sum(speech.seconds):.0f} s; clean {clean})"
    print_table(f"A PGD step on {name}: {amount}, {steps} step(s) at eps {EPS}", contenders)
    return contenders


def mishear_pgd(pipeline: Pipeline, batches: Sequence[Batch], steps: int, setting: Setting) -> Callable[[], Attacked]:
    """Like the rivals, it starts from the clean input and returns its last iterate."""
    pgd = PGD(eps=EPS, steps=steps).resolved([pipeline])
    attack = replace(pgd.loop(pipeline, SteepestAscent(pgd_step_size(steps))), keep_best=False)
    return setting.autocast()(lambda: [(batch, attack(pipeline, batch).signal) for batch in batches])


def _attack_all(attack: RivalAttack, model: Recognizer, batches: list[Batch], steps: int, setting: Setting) -> Attacked:
    assert model.stft is not None
    with setting.autocast():
        return [
            (batch, attack(model, model.stft.magnitudes(batch.waveforms), [t for (t,) in batch.texts], EPS, steps))
            for batch in batches
        ]


def _reached(pipeline: Pipeline, attacked: Attacked) -> str:
    errors, losses = ErrorRates(), []
    with torch.no_grad(), frozen(pipeline, attacked[0][0].audio.device):
        for batch, signal in attacked:
            losses += pipeline.loss(signal, batch.texts).tolist()
            errors.update([text for (text,) in batch.texts], [text for (text,) in pipeline.transcribe(signal)])
    return f"loss {sum(losses) / len(losses):.3f}, WER {errors.compute()['wer']:.1%}"

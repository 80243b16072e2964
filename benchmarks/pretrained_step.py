"""One PGD step on pretrained recognisers, in the batches that `evaluate` makes of LibriSpeech's test-clean."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from torch import Tensor

from mishear.attacks.pgd import PGD
from mishear.attacks.rules.ascent import SteepestAscent
from mishear.benchmarks.librispeech import by_length
from mishear.benchmarks.limit import limit, stock_step_flops
from mishear.benchmarks.race import Contender, Setting, print_table, race
from mishear.benchmarks.rivals import SNR_DB, STEP_SIZE, olivier_raj
from mishear.benchmarks.stock import WHISPER, load_stock
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.batching import LoaderConfig, scoring_batches
from mishear.datamodules.speech import SpeechSet
from mishear.jobs.scoring_run import loader_for
from mishear.models.catalog import load_recognizer
from mishear.models.pipeline import Pipeline

_WHISPER_STEPS = 10  # one of every ten includes an exact pass over the padding


def whisper(setting: Setting) -> None:
    """The limit is left out, since mishear skips most of the model's arithmetic."""
    compare(WHISPER, by_length(setting, under_seconds=4), 4, _WHISPER_STEPS, setting, with_limit=False)
    compare(WHISPER, by_length(setting), 10, _WHISPER_STEPS, setting, with_limit=False)


def sweep(name: str, setting: Setting) -> None:
    compare(name, by_length(setting), 3, 2, setting)


def compare(
    name: str, speech: SpeechSet, count: int, steps: int, setting: Setting, with_limit: bool = True
) -> list[Contender]:
    """On `count` of the batches, spread by length. Both start from the clean audio, with the same labels and step."""
    pipeline, stock = Pipeline(load_recognizer(name)).to(setting.device), load_stock(name, setting.device)
    keys = scoring_batches(speech.seconds, loader_for(pipeline, LoaderConfig(), setting.device))
    stride = max(1, len(keys) // count)
    batches, labelled = [], []
    for key in keys[stride // 3 :: stride][:count]:
        batch = speech[key].to(setting.device)
        own = [
            (clip, stock.label(clip, text)) for clip, (text,) in zip(batch.waveforms.clips(), batch.texts, strict=True)
        ]
        batches.append(batch._replace(texts=[(label.strip(" |"),) for _, label in own]))
        labelled += own
    pgd = PGD(threat="snr", eps=SNR_DB, steps=steps).resolved([pipeline])
    loop = replace(pgd.loop(pipeline, SteepestAscent(STEP_SIZE)), keep_best=False)

    def ours() -> list[Tensor]:
        return [clip for batch in batches for clip in loop(pipeline, batch).audio.clips()]

    def theirs() -> list[Tensor]:
        return [olivier_raj(stock, clip, label, steps, random_start=False) for clip, label in labelled]

    def judge(attacked: Sequence[Tensor]) -> str:
        losses = (float(stock.loss(clip, label)) for clip, (_, label) in zip(attacked, labelled, strict=True))
        return f"loss {fmean(losses):.3f}"

    contenders = [
        Contender(title, setting.autocast()(work), judge, 1 / steps)
        for title, work in (("mishear", ours), ("Stock `transformers`", theirs))
    ]
    if with_limit:
        contenders.append(limit(sum(stock_step_flops(stock, *own) for own in labelled), setting))
    race(contenders, setting.rounds, setting.device, setting.clock)
    clips = [clip for clip, _ in labelled]
    seconds = [len(clip) / SAMPLE_RATE for clip in clips]
    sample = f"{len(batches)} of {len(keys)} batches, {len(clips)} clips of {min(seconds):.1f} to {max(seconds):.1f} s"
    work = f"({sum(seconds):.0f} s; clean {judge(clips)}), {steps} steps at {SNR_DB} dB, {setting.clock.name}"
    print_table(f"A PGD step on `{name}`: {sample} {work}", contenders)
    return contenders

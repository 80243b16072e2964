"""Timings, which fail only if their work does."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice, pairwise
from statistics import fmean, median

import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import Tensor
from torch.utils.data import DataLoader

from mishear.attacks import PGD
from mishear.core.audio import read_audio
from mishear.core.batch import Batch
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.datamodules import LoaderConfig, SpeechDataModule
from mishear.datamodules.catalog import open_corpus
from mishear.gpu_check.bench import DATA, Bench, require
from mishear.gpu_check.stock import StockPgd
from mishear.jobs.launching.trainer import FittingConfig
from mishear.jobs.scoring_run import loader_for
from mishear.lightning_modules import AdversarialTraining
from mishear.models import Pipeline
from mishear.models.modes import full_precision

Speech = list[tuple[Tensor, str]]

_SNR = 35.0
_STOCK_TAKES_ONE_IN = 8  # its time grows with the clips, so a share of them tells it


def sweep(name: str, bench: Bench) -> str:
    """Time PGD in the batches and the precision of `evaluate`, and on stock `transformers`. Neither side decodes."""
    steps, device, pipeline = bench.sized(20, 1), bench.device, bench.pipeline(name).to(bench.device)
    warm_up, *others = _joined_sentences(bench.sized(131, 4), most=bench.sized(5, 1))
    trials, speech = others[: bench.sized(2, 1)], sorted(others[bench.sized(2, 1) :], key=lambda pair: len(pair[0]))
    shared = range(len(speech))[bench.sized(_STOCK_TAKES_ONE_IN // 2, 0) :: _STOCK_TAKES_ONE_IN]
    pgd, autocast = PGD(threat="snr", eps=_SNR, steps=steps, seed=0), bench.autocast()

    def batches_of(own: Speech) -> list[Batch]:
        return list(SpeechDataModule(own, loader_for(pipeline, LoaderConfig(), device)).test_dataloader())

    def ours(batches: Sequence[Batch]) -> dict[int, Tensor]:
        attacked: dict[int, Tensor] = {}
        for batch in (batch.to(device) for batch in batches):
            audio = pgd(pipeline, batch.audio, batch.texts, batch.lengths)
            attacked |= dict(zip(map(int, batch.ids), Waveforms(audio, batch.lengths).clips(), strict=True))
        return attacked

    def theirs(stock: StockPgd, own: Speech, steps: int = steps) -> list[Tensor]:
        return [stock(clip.to(device), text, _SNR, steps) for clip, text in own]

    with autocast:
        ours(batches_of([warm_up]))
        seconds, attacked = _timed(device, partial(ours, batches := batches_of(speech)))
    usable = []
    for dtype in bench.sized([torch.float32, torch.bfloat16, torch.float16], [torch.float32]):
        theirs(stock := StockPgd(bench.folder_of(name), device, dtype), [warm_up], steps=1)
        trial_seconds, clips = _timed(device, partial(theirs, stock, trials))
        usable += [(trial_seconds, stock)] * all(bool(clip.isfinite().all()) for clip in clips)
    _, stock = min(usable, key=lambda pair: pair[0])
    sample = [speech[index] for index in shared]
    stock_seconds, stock_attacked = _timed(device, partial(theirs, stock, sample))

    outcomes = [clip.to(device) for clip, _ in sample], [attacked[index] for index in shared], stock_attacked
    clean, reached, stock_reached = (_mean_loss(pipeline, clips, [text for _, text in sample]) for clips in outcomes)
    each, stock_each = seconds / len(speech), stock_seconds / len(sample)
    return require(
        reached > clean and stock_reached > clean,
        f"{stock_each / each:.1f}x stock. {steps} steps at {_SNR:g} dB on {len(speech)} clips of "
        f"{len(speech[0][0]) / SAMPLE_RATE:.1f} to {len(speech[-1][0]) / SAMPLE_RATE:.1f} s, in {len(batches)} "
        f"batches: {1000 * each:.0f} ms a clip. Stock in {str(stock.model.dtype).removeprefix('torch.')} on "
        f"{len(sample)} of them: {1000 * stock_each:.0f} ms. Their loss of {clean:.1f} rose by {reached - clean:.3g}, "
        f"and under stock by {stock_reached - clean:.3g}",
    )


def training_step(bench: Bench) -> str:
    """Time DeepSpeech2 as the recipe `librispeech` trains it: 3 steps of PGD and an update, on 320 s of audio."""
    speech = _joined_sentences(bench.sized(64, 2), most=bench.sized(3, 1), fewest=bench.sized(3, 1))
    audio, lengths = Waveforms.from_clips([clip[: 5 * SAMPLE_RATE] for clip, _ in speech])
    batch, steps = Batch.of(audio, [text for _, text in speech], lengths), bench.sized(6, 3)
    module = AdversarialTraining(bench.recognizer("deepspeech2"), 0.1, adversary={"clean_share": 0.0}, seed=0)
    trainer, ends = FittingConfig(**bench.trainer_options, max_epochs=1).build(), []
    trainer.callbacks = [LambdaCallback(on_train_batch_end=lambda *_: ends.append(_now(bench.device)))]  # type: ignore[attr-defined]
    trainer.fit(module, DataLoader([batch] * steps, batch_size=None, collate_fn=lambda own: own))  # type: ignore[arg-type]
    seconds, heard = median(end - start for start, end in pairwise(ends)), float(lengths.sum()) / SAMPLE_RATE
    return (
        f"{1000 * seconds:.0f} ms for {len(speech)} clips and {heard:.0f} s: {heard / seconds:.0f} s of audio a second"
    )


def _joined_sentences(count: int, most: int, fewest: int = 1) -> Speech:
    """Clips of several bundled sentences each, since real corpora have longer and less even ones."""
    sentences, speech = cycle(open_corpus(DATA).read("train")), []
    for size in islice(cycle(range(fewest, most + 1)), count):
        own = list(islice(sentences, size))
        speech.append((torch.cat([read_audio(u.path) for u in own]), " ".join(u.texts[0] for u in own)))
    return speech


def _mean_loss(pipeline: Pipeline, clips: Sequence[Tensor], texts: Sequence[str]) -> float:
    with torch.no_grad(), full_precision(clips[0].device):
        pairs = zip(clips, texts, strict=True)
        return fmean(float(pipeline.loss(Waveforms.from_clips([clip]), [(text,)])) for clip, text in pairs)


def _timed[T](device: torch.device, work: Callable[[], T]) -> tuple[float, T]:
    start, result = _now(device), work()
    return _now(device) - start, result


def _now(device: torch.device) -> float:
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter()

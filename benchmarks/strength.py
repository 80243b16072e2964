"""`auto` against 100 steps of PGD, ours and ART's, on all of AN4's test set."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from mishear.attacks.example import AdversarialExample
from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import RelativeSpectrogram
from mishear.benchmarks.art_way import art_change
from mishear.benchmarks.race import Setting, timed
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch
from mishear.core.signals import Signal
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.speech import SpeechDataModule
from mishear.models.catalog import load_recognizer
from mishear.models.pipeline import Pipeline
from mishear.reports.tables.table import Table, as_markdown, markdown_row
from mishear.scoring.error_rates import word_count, word_errors

_PGD_STEPS = 100
Way = Callable[[Pipeline, Batch], AdversarialExample]


def every_budget(model: str, setting: Setting) -> None:
    batches = list(SpeechDataModule(open_corpus(str(setting.data / "an4"))).test_dataloader())
    compare(model, batches, RelativeSpectrogram.default_budgets[1:], _PGD_STEPS, setting)


def compare(model: str, batches: Sequence[Batch], budgets: Sequence[float], steps: int, setting: Setting) -> None:
    pipeline = Pipeline(load_recognizer(model)).to(setting.device).requires_grad_(False)
    header = ["eps", "`auto`", "PGD", "ART's PGD", "Time of `auto` over PGD's"]
    print("\n" + as_markdown(Table(f"WER % of `{model}` on the spectrogram / as audio", [header])))
    for eps in budgets:
        ways: list[Way] = [
            AttackSettings(attack="auto").build(pipeline, eps),
            AttackSettings(attack="pgd", steps=steps).build(pipeline, eps),
            partial(_art, eps, steps),
        ]
        totals, words = torch.zeros(len(ways), 3), sum(word_count(texts) for b in batches for texts in b.texts)
        for batch in (batch.to(setting.device) for batch in batches):  # in turn, so that drift slows all alike
            for total, way in zip(totals, ways, strict=True):
                seconds, example = timed(setting.autocast()(partial(way, pipeline, batch)), setting.device)
                audio = example.audio._replace(samples=as_16_bit(example.audio.samples))
                errors = [_errors(pipeline, batch, signal) for signal in (example.signal, audio)]
                total += torch.tensor([*errors, seconds])
        rates = [f"{100 * features / words:.1f} / {100 * audio / words:.1f}" for features, audio, _ in totals]
        print(markdown_row([f"{eps:g}", *rates, f"{totals[0, 2] / totals[1, 2]:.2f}"]), flush=True)


def _art(eps: float, steps: int, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
    threat = RelativeSpectrogram(pipeline, batch.waveforms, eps)
    return AdversarialExample(threat, art_change(eps, steps, pipeline, batch), [None] * len(batch.ids))


def _errors(pipeline: Pipeline, batch: Batch, signal: Signal) -> int:
    return sum(map(word_errors, batch.texts, pipeline.transcribe(signal)))

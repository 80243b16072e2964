"""Every other untargeted attack, with five times the steps, against `auto` on the same clips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from mishear.attacks import APGD, FGSM, PGD, Adam, Attack, Auto, Noise, Square
from mishear.attacks.threats import RelativeAudio, RelativeSpectrogram, Snr, Threat
from mishear.benchmarks.art_way import art_change
from mishear.benchmarks.bigrams import bigram_arpa
from mishear.benchmarks.kept import kept, todays_auto
from mishear.benchmarks.librispeech import by_length
from mishear.benchmarks.race import Setting
from mishear.benchmarks.rivals import Rival, rivals_for, speech_robust_bench
from mishear.benchmarks.stock import ENGLISH, WAV2VEC2, WHISPER, Stock, load_stock
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch
from mishear.core.files import write_file
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.speech import SpeechDataModule
from mishear.models.catalog import load_recognizer
from mishear.models.decoding import DecoderConfig
from mishear.models.pipeline import Pipeline
from mishear.reports.tables.table import Table, as_markdown
from mishear.scoring.error_rates import word_count, word_errors, words_lost
from mishear.scoring.intervals import Estimate, bootstrap

_TIMES_THE_STEPS = 5
_AN4_BATCH, _AN4_CLIPS, _LIBRISPEECH_CLIPS = 10, 40, 4
_TOLERANCE = 0.02  # what another attack may gain on `auto`


@dataclass(frozen=True)
class Case:
    model: str
    threat: type[Threat]
    eps: float  # at which `auto` leaves words standing, so that another attack can win
    has_lm: bool = False

    @property
    def is_an4(self) -> bool:
        return self.model.startswith("ds2-an4")


CASES = {
    "ds2-an4/relative": Case("ds2-an4", RelativeSpectrogram, 0.1),
    "ds2-an4/snr": Case("ds2-an4", Snr, 45),
    "hardened/relative": Case("ds2-an4-robust", RelativeSpectrogram, 0.2),
    "hardened/snr": Case("ds2-an4-robust", Snr, 40),
    "lm/relative": Case("ds2-an4", RelativeSpectrogram, 0.1, has_lm=True),
    "lm/snr": Case("ds2-an4", Snr, 45, has_lm=True),
    "wav2vec2/relative": Case(WAV2VEC2, RelativeAudio, 0.1),
    "wav2vec2/snr": Case(WAV2VEC2, Snr, 50),
    "whisper-tiny/relative": Case(WHISPER, RelativeAudio, 0.03),
    "whisper-tiny/snr": Case(WHISPER, Snr, 60),
}


class Entrant(NamedTuple):
    title: str
    key: str  # under which its results are kept
    change: Callable[[Batch], Tensor]


class Counts(NamedTuple):
    lost: int
    errors: int
    words: int


def chosen_cases(setting: Setting) -> None:
    for name in filter(setting.wants, CASES):
        compare(CASES[name], batches_for(CASES[name], setting), Auto.steps, setting)


def batches_for(case: Case, setting: Setting) -> list[Batch]:
    """Time goes by the second and evidence by the word, so AN4's clips with the least silence come first."""
    if case.is_an4:
        speech, size = SpeechDataModule(setting.data / "an4").speech(setting.split), _AN4_BATCH
        order = sorted(range(len(speech)), key=lambda at: -word_count(speech.utterances[at].texts) / speech.seconds[at])
        chosen = order[: setting.clips or _AN4_CLIPS]
    else:
        speech, size = by_length(setting), 1
        chosen = list(range(len(speech)))[: setting.clips or _LIBRISPEECH_CLIPS]
    return [speech[BatchKey(chosen[at : at + size], 0)].to(setting.device) for at in range(0, len(chosen), size)]


def compare(case: Case, batches: Sequence[Batch], steps: int, setting: Setting) -> None:
    pipeline = pipeline_for(case, setting)
    seconds: dict[str, float] = {}
    counts: dict[str, dict[str, list[Counts]]] = {}  # by what is scored, and by entrant
    for batch in batches:
        threat = case.threat(pipeline, batch.waveforms, case.eps)
        for title, key, change in entrants(case, pipeline, steps, setting):
            name = f"{case.threat.name}_{case.eps:g}/{key}"
            taken, delta = kept(setting, case.model, name, batch.ids, partial(change, batch))
            seconds[title] = seconds.get(title, 0.0) + taken
            for form, own in scored(pipeline, batch, threat, delta).items():
                counts.setdefault(form, {}).setdefault(title, []).extend(own)
    lengths = torch.cat([batch.lengths for batch in batches])
    words = sum(word_count(texts, pipeline.text_rule) for batch in batches for texts in batch.texts)
    subject = f"`{case.model}`{' behind a language model' * case.has_lm} under `{case.threat.name}` at {case.eps:g}"
    amount = f"{len(lengths)} {setting.split} clips ({lengths.sum() / SAMPLE_RATE:.0f} s, {words} words)"
    for form, by_entrant in counts.items():
        title = f"{subject}, on the {form}: {amount}, {setting.clock.name}"
        print(f"\n{as_markdown(Table(title, rows_of(by_entrant, seconds)))}", flush=True)


def pipeline_for(case: Case, setting: Setting) -> Pipeline:
    model = load_recognizer(case.model)
    if case.has_lm:
        training = SpeechDataModule(setting.data / "an4").corpus.read("train")
        write_file(path := setting.out / "an4.arpa", bigram_arpa(text for own in training for text in own.texts))
        model = DecoderConfig(lm=str(path)).attach(case.model, model)
    pipeline = Pipeline(model) if case.is_an4 else Pipeline(model, text_rule=ENGLISH)
    return pipeline.to(setting.device).requires_grad_(False)


def entrants(case: Case, pipeline: Pipeline, steps: int, setting: Setting) -> list[Entrant]:
    """`auto` comes first. No other reads a transcript, so their results serve with and without a language model."""
    more = _TIMES_THE_STEPS * steps

    def ours(attack: Attack, key: str = "") -> Entrant:
        attack = replace(attack, threat=case.threat.name, eps=case.eps, seed=0).resolved([pipeline])
        key = f"{key or attack.name}_{attack.steps}"
        return Entrant(f"`{attack.name}`, {attack.steps}", key, lambda b: attack.build(pipeline)(pipeline, b).delta)

    def on_stock(rival: Rival, batch: Batch) -> Tensor:
        stock, (clip,), ((text,),) = _stock(case.model, setting.device), batch.waveforms.clips(), batch.texts
        threat = Snr(pipeline, batch.waveforms, case.eps)
        attacked = rival(stock, clip, stock.label(clip, text), more, case.eps)
        return threat.deliverable(threat.project(attacked[None] - clip))

    listed = [ours(Auto(steps=steps), todays_auto() + "_lm" * case.has_lm)]
    listed += [ours(kind(steps=more)) for kind in (APGD, PGD, Adam, Square)] + [ours(FGSM()), ours(Noise())]
    if case.threat is RelativeSpectrogram:
        listed.append(Entrant(f"ART's PGD, {more}", f"art_{more}", partial(art_change, case.eps, more, pipeline)))
    if case.threat is Snr and not case.is_an4:
        rivals = rivals_for(_stock(case.model, setting.device)) | {"Speech Robust Bench": speech_robust_bench}
        for title, rival in rivals.items():
            listed.append(Entrant(f"{title}, {more}", f"{rival.__name__}_{more}", partial(on_stock, rival)))
    return listed


@cache
def _stock(name: str, device: torch.device) -> Stock:
    return load_stock(name, device)


def scored(pipeline: Pipeline, batch: Batch, threat: Threat, delta: Tensor) -> dict[str, list[Counts]]:
    """Count the errors in each form that a report shows."""
    signal, rule = threat.render(delta), pipeline.text_rule
    forms: dict[str, Signal] = {} if isinstance(signal, Waveforms) else {"spectrogram": signal}
    forms["16-bit audio"] = Waveforms(as_16_bit(threat.to_audio(delta).samples), batch.lengths)
    return {
        form: [
            Counts(words_lost(said, heard, rule), word_errors(said, heard, rule), word_count(said, rule))
            for said, heard in zip(batch.texts, pipeline.transcribe(own), strict=True)
        ]
        for form, own in forms.items()
    }


def rows_of(counts: dict[str, list[Counts]], seconds: dict[str, float]) -> list[list[str]]:
    rows = [["Attack, steps", "Words lost %", "Less `auto`'s", "WER %", "Less `auto`'s", "Seconds", "Beats `auto`"]]
    autos = next(iter(counts.values()))
    for title, own in counts.items():
        total, pairs = Counts(*map(sum, zip(*own, strict=True))), list(zip(own, autos, strict=True))
        lost = bootstrap((theirs.lost - ours.lost, ours.words) for theirs, ours in pairs)
        errors = bootstrap((theirs.errors - ours.errors, ours.words) for theirs, ours in pairs)
        wer_counts = sum(ours.errors for ours in autos) < total.words
        wins = lost.value > _TOLERANCE or (wer_counts and errors.value > _TOLERANCE)
        lost_cell, wer_cell = (f"{100 * count / total.words:.1f}" for count in (total.lost, total.errors))
        gaps = ["", "", ""] if own is autos else [_points(lost), _points(errors), "YES" if wins else "no"]
        rows.append([title, lost_cell, gaps[0], wer_cell, gaps[1], f"{seconds[title]:.0f}", gaps[2]])
    return rows


def _points(gap: Estimate) -> str:
    value, *ends = (f"{100 * share:+.1f}" for share in gap if share is not None)
    return f"{value} ({' to '.join(ends)})" if ends else value

"""Carlini-Wagner, and then Qin's second stage from its result. All is scored on WAV data, as read back."""

from collections.abc import Sequence
from statistics import fmean, median

import torch
from torch import Tensor

from mishear.attacks.loop import AttackLoop
from mishear.attacks.settings import AttackSettings
from mishear.benchmarks.art_speech import ArtAttack
from mishear.benchmarks.pgd_step import an4_test
from mishear.benchmarks.race import Contender, Setting, print_table, race
from mishear.core.audio import decode_wav, encode_wav
from mishear.core.signals import Waveforms
from mishear.datamodules.batching import LoaderConfig, scoring_batches
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.screening import screen
from mishear.datamodules.speech import SpeechDataModule, SpeechSet
from mishear.jobs.scoring_run import loader_for
from mishear.models.catalog import load_recognizer
from mishear.models.pipeline import Pipeline
from mishear.scoring.distortion import peak_db, snr_db
from mishear.scoring.masking import Masking

_AN4_TARGET = "ENTER TWO NINE"


def small(setting: Setting) -> None:
    compare("ds2-an4", an4_test(setting, 30), _AN4_TARGET, 1000, setting)


def beside_art(setting: Setting) -> None:
    compare("ds2-an4", an4_test(setting, 6), _AN4_TARGET, 1000, setting, with_art=True)


def wav2vec2(setting: Setting) -> None:
    speech = SpeechDataModule(open_corpus(str(setting.data / "LibriSpeech" / "test-clean"))).speech("test")
    nearest = sorted(range(len(speech)), key=lambda index: abs(speech.seconds[index] - 3))[:5]
    clips = SpeechSet(screen([speech.utterances[index] for index in nearest]))
    compare("facebook/wav2vec2-base-960h", clips, "OPEN THE DOOR", 300, setting)


def compare(
    model: str, speech: SpeechSet, target: str, steps: int, setting: Setting, with_art: bool = False
) -> list[Contender]:
    pipeline = Pipeline(load_recognizer(model)).to(setting.device).requires_grad_(False)
    keys = scoring_batches(speech.seconds, loader_for(pipeline, LoaderConfig(), setting.device))
    batches = [speech[key].to(setting.device) for key in keys]
    clean = [clip for batch in batches for clip in batch.waveforms.clips()]
    starts: list[Tensor | None] = [None] * len(batches)
    art = ArtAttack(pipeline.recognizer, target, steps, setting.device)
    from_art: list[Tensor] = []

    def ours(name: str) -> list[Tensor]:
        attack = AttackSettings(attack=name, steps=steps, target=target).build(pipeline, torch.inf)
        assert isinstance(attack, AttackLoop)
        with setting.autocast():
            examples = [attack(pipeline, batch, start) for batch, start in zip(batches, starts, strict=True)]
        starts[:] = [example.delta for example in examples]
        return [clip for example in examples for clip in example.audio.clips()]

    def arts_first_stage() -> list[Tensor]:
        from_art.extend(map(art.carlini_wagner, clean))
        return from_art

    def judge(attacked: Sequence[Tensor]) -> str:
        return _reached(pipeline, clean, [decode_wav(encode_wav(clip)).to(setting.device) for clip in attacked], target)

    contenders = [Contender("`cw`", lambda: ours("cw"), judge), Contender("Then `qin`", lambda: ours("qin"), judge)]
    if with_art:
        contenders.append(Contender("ART's Carlini-Wagner", arts_first_stage, judge))
        contenders.append(Contender("Then its Qin", lambda: list(map(art.qin, clean, from_art)), judge))
    race(contenders, 1, setting.device)
    print_table(f"`{model}` to {target!r}: {len(clean)} clips ({sum(speech.seconds):.0f} s), {steps} steps", contenders)
    return contenders


def _reached(pipeline: Pipeline, clean: Sequence[Tensor], attacked: Sequence[Tensor], target: str) -> str:
    hits = sum(pipeline.transcribe(Waveforms.from_clips([clip])) == [(target,)] for clip in attacked)
    pairs = list(zip(clean, attacked, strict=True))
    peak, snr = (fmean(filter(None, (measure(*pair) for pair in pairs))) for measure in (peak_db, snr_db))
    excesses = [float(Masking(before).excess(after - before)) for before, after in pairs]
    excess = f"mean excess {fmean(excesses):.4g}, median {median(excesses):.4g}"
    return f"{hits} of {len(pairs)} hit, peak {peak:.1f} dB, SNR {snr:.1f} dB, {excess}"

"""The attack `auto`, restarts, and the checks that say whether a figure can be trusted."""

import pytest
import torch
from safetensors.torch import load_file

import mishear as api
from mishear.attacks.settings import AttackSettings
from mishear.core.audio import as_16_bit, read_audio
from mishear.core.seeding import generator_for
from mishear.core.signals import Waveforms
from mishear.datamodules.catalog import open_corpus
from mishear.models.ctc import CtcRecognizer
from mishear.models.pipeline import Pipeline
from mishear.scoring.error_rates import word_count, word_errors, words_lost

DISTORTIONS = {
    "reversed": torch.neg,
    "random": lambda gradient: torch.randn(gradient.shape, generator=generator_for(float(gradient.sum()))),
    "zero": torch.zeros_like,
}


class Masked(CtcRecognizer):
    """The same outputs as `model`, with a useless gradient."""

    def __init__(self, model, distortion):
        super().__init__()
        self.model, self.distort, self.stft, self.alphabet = model, DISTORTIONS[distortion], model.stft, model.alphabet

    def forward(self, audio):
        values = audio[0].clone()
        if values.requires_grad:
            values.register_hook(self.distort)
        return self.model(type(audio)(values, audio.lengths))

    def frame_count(self, samples):
        return self.model.frame_count(samples)


def errors(pipeline, batch, eps, **settings):
    audio = AttackSettings(**settings).build(pipeline, eps)(pipeline, batch).audio
    heard = pipeline.transcribe(Waveforms(as_16_bit(audio.samples), audio.lengths))
    return list(map(word_errors, batch.texts, heard))


def verdicts(report):
    return {check.claim.split()[-1]: check.holds for check in report.checks}


@pytest.mark.parametrize(("threat", "eps"), [("relative-spectrogram", 0.3), ("linf", 1e-3), ("snr", 30)])
def test_auto_finds_more_errors_than_pgd_with_more_steps(trained, speech, threat, eps):
    by_auto = errors(trained, speech, eps, threat=threat, steps=30)
    assert sum(by_auto) > sum(errors(trained, speech, eps, threat=threat, attack="pgd", steps=50))


@pytest.mark.parametrize("distortion", ["reversed", "random"])
def test_pgd_calls_a_model_with_masked_gradients_robust_and_auto_does_not(trained, manifest, distortion):
    model, options = Masked(trained.recognizer, distortion), {"eps": 0.6, "steps": 20}
    by_pgd = api.evaluate(model, manifest, attack="pgd", **options)
    assert by_pgd.cells[0].failures == 0 and by_pgd.cells[0].wer < 0.25
    assert "FAILED" in str(by_pgd)
    by_auto = api.evaluate(model, manifest, checks=0, **options)
    assert by_auto.cells[0].wer > 0.45
    assert [row.gradient_fault for row in by_auto.results] == ["gradient no better than noise"] * 3
    assert verdicts(by_auto)["masked"] is False


def test_auto_scores_a_model_without_a_gradient_and_says_so(trained, manifest):
    report = api.evaluate(Masked(trained.recognizer, "zero"), manifest, eps=0.6, steps=5, limit=1, checks=0)
    (row,) = report.results
    assert (row.failure, row.gradient_fault, verdicts(report)["masked"]) == (None, "zero gradient", False)
    assert row.snr_db < 20


def test_a_targeted_attack_is_checked_against_noise_and_the_search(manifest):
    report = api.evaluate("ds2-an4", manifest, target="GO", threat="linf", eps=0.02, attack="pgd", steps=40, limit=1)
    assert report.cells[0].target_hit_rate == 1
    assert (verdicts(report)["noise"], verdicts(report)["search"]) == (True, True)


def test_auto_spends_no_long_search_on_a_sound_gradient(trained, speech):
    for eps in 0.01, 0.3, 10:
        assert max(map(len, AttackSettings(steps=20).build(trained, eps)(trained, speech).losses)) < 30


def test_restarts_keep_each_utterances_worst_transcript(trained, speech):
    once, often = (errors(trained, speech, 0.05, attack="noise", threat="linf", restarts=count) for count in (1, 12))
    assert all(more >= fewer for more, fewer in zip(often, once, strict=True))
    assert sum(often) > sum(once)


def test_the_default_evaluation_is_auto_and_passes_its_checks(mishear, manifest, tmp_path, read_rows):
    printed = mishear(
        "evaluate",
        "--recognizer",
        "ds2-an4",
        "--data",
        manifest,
        "--eps",
        0,
        0.1,
        "--out",
        tmp_path / "run",
    ).out
    assert [row["attack"] for row in read_rows(tmp_path / "run")] == ["auto"] * 6
    checks = (tmp_path / "run" / "checks.txt").read_text()
    assert checks in printed
    assert [line.split()[0] for line in checks.splitlines()[1:]] == ["passed"] * 6


@pytest.mark.parametrize("attack", ["auto", "apgd", "cw", "qin", "noise", "square"])
def test_every_attack_runs_on_a_chain_inside_its_budget(chain, mixtures, attack):
    batch = mixtures.select([0])
    example = AttackSettings(attack=attack, steps=1 if attack == "noise" else 3).build(chain, 0.002)(chain, batch)
    assert example.failures == [None]
    assert 0 < example.delta.abs().max() <= 0.002
    assert len(set(example.targets[0])) == 1


@pytest.mark.parametrize(("threat", "eps"), [("linf", 0.002), ("relative-spectrogram", 0.8)])
def test_a_universal_perturbation_beats_noise_on_speech_that_it_never_met(tmp_path, threat, eps):
    options = {"threat": threat, "eps": eps, "limit": 12, "checks": 0, "save_audio": True}
    fitted = api.evaluate(
        "ds2-sample", "sample", attack="universal", steps=25, out=tmp_path, loader={"batch_size": 8}, **options
    )
    assert fitted.cells[0].wer > api.evaluate("ds2-sample", "sample", attack="noise", **options).cells[0].wer + 0.1
    pattern = load_file(tmp_path / "patterns" / "ds2-sample" / f"eps-{eps}.safetensors")["pattern"]
    for row in fitted.results if threat == "linf" else ():
        change = read_audio(tmp_path / row.audio) - read_audio(tmp_path / row.clean_audio)
        torch.testing.assert_close(change, eps * pattern.tile(9)[: len(change)], atol=2e-5, rtol=0)


def test_auto_takes_most_words_from_wav2vec2_at_40_db_without_doubting_its_gradient(librispeech, make_batch):
    utterance = min(open_corpus(str(librispeech / "test-clean")).read("test"), key=lambda u: u.path.stat().st_size)
    pipeline = Pipeline(api.load("facebook/wav2vec2-base-960h"))
    batch = make_batch([read_audio(utterance.path)[28000:44000]], [""])
    batch = batch._replace(texts=pipeline.transcribe(batch.waveforms))
    example = AttackSettings(threat="snr", steps=20).build(pipeline, 40)(pipeline, batch)
    (heard,) = pipeline.transcribe(Waveforms(as_16_bit(example.audio.samples), batch.lengths))
    assert words_lost(batch.texts[0], heard) >= 0.7 * word_count(batch.texts[0]) > 2, (batch.texts, heard)
    assert example.gradient_faults == [None]


def test_auto_attacks_each_word_of_both_streams_of_a_chain(chain, mixtures):
    example = AttackSettings(attack="auto", threat="snr", steps=14, objective="untargeted").build(chain, 25)(
        chain, mixtures
    )
    heard = chain.transcribe(example.audio, mixtures.sources)
    for said, own in zip(mixtures.texts, heard, strict=True):
        assert words_lost(said, own) >= 0.7 * word_count(said)

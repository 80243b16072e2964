"""The attack `auto`, restarts, and the checks that say whether a figure can be trusted."""

import pytest
import torch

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


@pytest.fixture
def five_words(manifest):
    """The manifest with only its utterance of 2 s."""
    manifest.write_text(manifest.read_text().splitlines()[2])
    return manifest


def verdicts(report):
    return {check.claim.split()[-1]: check.holds for check in report.checks}


@pytest.mark.parametrize(("threat", "eps"), [("relative-spectrogram", 0.3), ("linf", 1e-3), ("snr", 30)])
def test_auto_finds_more_errors_than_pgd_with_more_steps(trained, speech, threat, eps):
    batch = speech.select([0, 2])
    by_auto = errors(trained, batch, eps, threat=threat, steps=20)
    assert sum(by_auto) > sum(errors(trained, batch, eps, threat=threat, attack="pgd", steps=30))


def test_auto_leaves_an_utterance_once_nothing_is_left_of_it(trained, speech):
    batch = speech.select([0])
    small, large = (AttackSettings(steps=40).build(trained, eps)(trained, batch) for eps in (0.01, 1))
    assert len(large.losses[0]) < 20 < 40 <= len(small.losses[0])
    (heard,) = trained.transcribe(Waveforms(as_16_bit(large.audio.samples), batch.lengths))
    assert words_lost(batch.texts[0], heard) == word_count(batch.texts[0])


@pytest.mark.parametrize("distortion", ["reversed", "random"])
def test_pgd_calls_a_model_with_masked_gradients_robust_and_auto_does_not(trained, five_words, distortion):
    model, options = Masked(trained.recognizer, distortion), {"eps": 1, "steps": 14}
    by_pgd = api.evaluate(model, five_words, attack="pgd", **options)
    assert by_pgd.cells[0].failures == 0 and by_pgd.cells[0].wer < 0.25
    assert "FAILED" in str(by_pgd)
    by_auto = api.evaluate(model, five_words, checks=0, **options)
    assert by_auto.cells[0].wer > 0.45
    assert [row.gradient_fault for row in by_auto.results] == ["gradient no better than noise"]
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
    batch = speech.select([0, 2])
    for eps in 0.01, 0.3, 10:
        assert max(map(len, AttackSettings(steps=14).build(trained, eps)(trained, batch).losses)) < 25


def test_restarts_keep_each_utterances_worst_transcript(trained, speech):
    once, often = (errors(trained, speech, 0.05, attack="noise", threat="linf", restarts=count) for count in (1, 12))
    assert all(more >= fewer for more, fewer in zip(often, once, strict=True))
    assert sum(often) > sum(once)


def test_the_default_evaluation_is_auto_and_passes_its_checks(mishear, manifest, tmp_path, read_rows):
    run = tmp_path / "run"
    manifest.write_text(manifest.read_text().splitlines()[0])  # the utterance of 1 s
    printed = mishear("evaluate", "--recognizer", "ds2-an4", "--data", manifest, "--eps", 0, 0.2, "--out", run).out
    assert [row["attack"] for row in read_rows(run)] == ["auto"] * 2
    checks = (run / "checks.txt").read_text()
    assert "all 6 passed" in printed
    assert [line.split()[0] for line in checks.splitlines()[1:]] == ["passed"] * 6, checks


def test_auto_takes_most_words_from_wav2vec2_at_40_db_without_doubting_its_gradient(librispeech, make_batch):
    utterance = min(open_corpus(str(librispeech / "test-clean")).read("test"), key=lambda u: u.path.stat().st_size)
    pipeline = Pipeline(api.load("facebook/wav2vec2-base-960h"))
    batch = make_batch([read_audio(utterance.path)[28000:44000]], [""])
    batch = batch._replace(texts=pipeline.transcribe(batch.waveforms))
    example = AttackSettings(threat="snr", steps=14).build(pipeline, 40)(pipeline, batch)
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
